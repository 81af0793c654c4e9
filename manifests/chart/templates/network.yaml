{{- $webhook := and .Values.snapshotCpu.enabled .Values.snapshotCpu.webhook.enabled -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "reconciler.metadata" (list $ "-metrics") | nindent 2 }}
spec:
  publishNotReadyAddresses: true
  selector: {{- include "reconciler.selector" . | nindent 4 }}
  ports:
    - name: http
      port: 8080
      targetPort: http
{{- if $webhook }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "reconciler.metadata" (list $ "-webhook") | nindent 2 }}
spec:
  selector: {{- include "reconciler.selector" . | nindent 4 }}
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "reconciler.metadata" (list $ "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "reconciler.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: http
        {{- if $webhook }}
        - port: webhook
        {{- end }}
  egress:
    - {}
{{- end }}
