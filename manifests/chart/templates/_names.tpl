{{/* Short enough for a suffix, and valid for a Service whatever the release is called. */}}
{{- define "reconciler.name" -}}
{{- $name := ternary .Release.Name (print "reconciler-" .Release.Name) (hasPrefix "reconciler" .Release.Name) -}}
{{- if or (contains "." $name) (gt (len $name) 50) -}}
{{- $name = print ($name | replace "." "-" | trunc 41) "-" (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{/* Ends a cluster-wide name, so that two namespaces can each hold a release of one name. */}}
{{- define "reconciler.clusterSuffix" -}}
{{- if ne .Release.Namespace "reconciler-system" }}.{{ .Release.Namespace }}{{ end -}}
{{- end }}

{{- define "reconciler.selector" -}}
app.kubernetes.io/name: reconciler
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "reconciler.labels" -}}
{{ include "reconciler.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ print .Chart.Name "-" .Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- end }}

{{/* Of a namespaced object. Takes (list $ SUFFIX), and ends within `labels`. */}}
{{- define "reconciler.metadata" -}}
{{- $ := first . -}}
name: {{ include "reconciler.name" $ }}{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "reconciler.labels" $ | nindent 2 }}
{{- end }}
