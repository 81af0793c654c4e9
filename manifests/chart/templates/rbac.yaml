{{- $name := include "reconciler.name" . -}}
{{- $components := include "reconciler.features" . | fromJson | values -}}
{{- with .Values.sandboxes -}}
{{- if and .enabled .allowExec }}{{ $components = append $components "sandboxes-exec" }}{{ end -}}
{{- if and .enabled .snapshotRegistry }}{{ $components = append $components "sandboxes-snapshots" }}{{ end -}}
{{- end -}}
{{- with .Values.snapshotCpu -}}
{{- if and .enabled .policy.enabled }}{{ $components = append $components "snapshot-cpu-policy" }}{{ end -}}
{{- end -}}
{{- with .Values.teardown -}}
{{- if and .enabled .bundleConfigMap }}{{ $components = append $components "teardown-bundle" }}{{ end -}}
{{- end -}}
{{- $files := list "base/rbac.yaml" "base/viewer.yaml" -}}
{{- /* The names that the values or the release's name change. */ -}}
{{- $renamed := dict
  "snapshot-cpu-classes" (.Values.snapshotCpu.configMap | default "snapshot-cpu-classes")
  "snapshot-cpu-rules" (.Values.snapshotCpu.rulesConfigMap | default "snapshot-cpu-rules")
  "reconciler-snapshot-cpu-params" (print $name "-snapshot-cpu-params")
-}}
{{- $viewed := list -}}
{{- range sortAlpha $components -}}
{{- $files = append $files (print "components/" . "/rbac.yaml") -}}
{{- range $.Files.Get (print "shared/components/" . "/viewer.yaml") | fromYamlArray -}}
{{- $viewed = append $viewed .value -}}
{{- end -}}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "reconciler.metadata" (list $ "") | nindent 2 }}
{{- range $file := $files }}
{{- range $object := include "reconciler.objects" (list $ $file) | fromJsonArray }}
{{- if ne .kind "ServiceAccount" }}
{{- $clusterWide := hasPrefix "Cluster" .kind }}
{{- $suffix := ternary (include "reconciler.clusterSuffix" $) "" $clusterWide }}
{{- $kind := .kind }}
{{- if eq $file "base/viewer.yaml" }}{{ $_ := set . "rules" (concat .rules $viewed) }}{{ end }}
{{- if and (eq $file "components/teardown/rbac.yaml") .rules $.Values.teardown.namespaces }}
{{- $_ := set (first .rules) "resourceNames" $.Values.teardown.namespaces }}
{{- end }}
{{- range $rule := .rules }}
{{- with .resourceNames }}
{{- $names := list }}
{{- range . }}{{ $names = append $names (get $renamed . | default .) }}{{ end }}
{{- $_ := set $rule "resourceNames" $names }}
{{- end }}
{{- end }}
{{- $namespaces := list (ternary "" $.Release.Namespace $clusterWide) }}
{{- /* To create pods or Jobs, or to exec, in every namespace amounts to being cluster admin. */}}
{{- $confined := and (hasPrefix "components/sandboxes" $file) (not (hasSuffix "-cluster" .metadata.name)) }}
{{- if and $confined (eq $kind "ClusterRoleBinding") $.Values.sandboxes.namespaces }}
{{- $kind = "RoleBinding" }}
{{- $namespaces = uniq $.Values.sandboxes.namespaces }}
{{- end }}
{{- range $namespace := $namespaces }}
{{- with $object }}
---
apiVersion: {{ .apiVersion }}
kind: {{ $kind }}
metadata:
  name: {{ $name }}{{ trimPrefix "reconciler" .metadata.name }}{{ $suffix }}{{ if ne $kind .kind }}-namespace{{ end }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "reconciler.labels" $ | nindent 4 }}
{{- if .rules }}
rules: {{- toYaml .rules | nindent 2 }}
{{- else }}
roleRef:
  apiGroup: {{ .roleRef.apiGroup }}
  kind: {{ .roleRef.kind }}
  name: {{ $name }}{{ trimPrefix "reconciler" .roleRef.name }}{{ $suffix }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ quote $.Release.Namespace }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
