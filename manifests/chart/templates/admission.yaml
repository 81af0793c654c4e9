{{- if .Values.snapshotCpu.enabled }}
{{- $values := .Values.snapshotCpu }}
{{- $name := print (include "reconciler.name" .) "-snapshot-cpu" (include "reconciler.clusterSuffix" .) }}
{{- /* A chart cannot put the exempting label on its namespace, so that is left out by name. */}}
{{- $notOurs := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list .Release.Namespace) }}
{{- $objects := list }}

{{- if $values.policy.enabled }}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- fail "snapshotCpu.policy needs Kubernetes 1.30 or later: use snapshotCpu.webhook" }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "reconciler.metadata" (list $ "-snapshot-cpu-params") | nindent 2 }}
    reconciler.internal/gate: snapshot-cpu
automountServiceAccountToken: false
{{- range include "reconciler.objects" (list $ "components/snapshot-cpu-policy/policy.yaml") | fromJsonArray }}
{{- if eq .kind "ValidatingAdmissionPolicy" }}
{{- $selector := .spec.matchConstraints.namespaceSelector }}
{{- $_ := set $selector "matchExpressions" (append $selector.matchExpressions $notOurs) }}
{{- else }}
{{- $_ := set .spec "policyName" $name }}
{{- $_ := set .spec.paramRef "namespace" $.Release.Namespace }}
{{- end }}
{{- $objects = append $objects . }}
{{- end }}
{{- end }}

{{- if $values.webhook.enabled }}
{{- $configuration := include "reconciler.file" (list $ "components/snapshot-cpu-webhook/webhook.yaml") | fromYaml }}
{{- $_ := unset $configuration.metadata "annotations" }}
{{- with $values.webhook.certificate }}
{{- $_ := set $configuration.metadata "annotations" (dict "cert-manager.io/inject-ca-from" (print $.Release.Namespace "/" .)) }}
{{- end }}
{{- range $hook := $configuration.webhooks }}
{{- $_ := set .namespaceSelector "matchExpressions" (append .namespaceSelector.matchExpressions $notOurs) }}
{{- $_ := mergeOverwrite .clientConfig.service (dict "name" (print (include "reconciler.name" $) "-webhook") "namespace" $.Release.Namespace) }}
{{- with $values.webhook.caBundle }}{{ $_ := set $hook.clientConfig "caBundle" (b64enc .) }}{{ end }}
{{- /* Older servers drop matchConditions, and failing closed would then block every pod. */}}
{{- if semverCompare "<1.28.0-0" $.Capabilities.KubeVersion.Version }}
{{- $_ := set (unset . "matchConditions") "failurePolicy" "Ignore" }}
{{- end }}
{{- end }}
{{- $objects = append $objects $configuration }}
{{- end }}

{{- range $objects }}
---
{{ mergeOverwrite . (dict "metadata" (dict "name" $name "labels" (include "reconciler.labels" $ | fromYaml))) | toYaml }}
{{- end }}
{{- end }}
