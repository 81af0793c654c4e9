{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "reconciler.metadata" (list $ "") | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "reconciler.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}

{{- if .Values.alerts.enabled }}
{{- $job := print "job=\"" (include "reconciler.name" .) "-metrics\"" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "reconciler.metadata" (list $ "") | nindent 2 }}
    {{- with .Values.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- include "reconciler.file" (list $ "monitoring/alerts.yaml") | replace "job=\"reconciler-metrics\"" $job | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "reconciler.metadata" (list $ "-dashboard") | nindent 2 }}
    {{- with .Values.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  reconciler.json: {{ include "reconciler.file" (list $ "monitoring/dashboard.json") | toJson }}
{{- end }}
