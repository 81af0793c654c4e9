{{- range include "reconciler.objects" (list $ "components/lease-priority/flow-schema.yaml") | fromJsonArray }}
{{- /* The fields that we set are the same in every version. */}}
{{- $version := "v1beta1" }}
{{- range $since, $served := dict "1.23" "v1beta2" "1.26" "v1beta3" "1.29" "v1" }}
{{- if semverCompare (print ">=" $since ".0-0") $.Capabilities.KubeVersion.Version }}{{ $version = $served }}{{ end }}
{{- end }}
{{- $name := include "reconciler.name" $ }}
{{- $_ := set (first (first .spec.rules).subjects) "serviceAccount" (dict "name" $name "namespace" $.Release.Namespace) }}
apiVersion: flowcontrol.apiserver.k8s.io/{{ $version }}
kind: FlowSchema
metadata:
  name: {{ $name }}-lease{{ include "reconciler.clusterSuffix" $ }}
  labels: {{- include "reconciler.labels" $ | nindent 4 }}
spec: {{- toYaml .spec | nindent 2 }}
{{- end }}
