{{- $webhook := and .Values.snapshotCpu.enabled .Values.snapshotCpu.webhook.enabled -}}
{{- $bundle := and .Values.teardown.enabled .Values.teardown.bundleConfigMap -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "reconciler.metadata" (list $ "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels: {{- include "reconciler.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "reconciler.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "reconciler.name" . }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      {{- include "reconciler.pod" . | nindent 6 }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "reconciler.selector" . | nindent 20 }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "reconciler.selector" . | nindent 14 }}
        {{- end }}
      containers:
        - {{ include "reconciler.container" . | indent 10 | trim }}
          args: [run]
          env:
            - name: OTEL_K8S_POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: OTEL_K8S_NAMESPACE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: OTEL_K8S_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- /* Before the rest, so that otlp.endpoint can refer to one, as in $(NODE_IP). */}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
            {{- range $name, $value := include "reconciler.variables" . | fromJson }}
            - name: {{ $name }}
              value: {{ quote $value }}
            {{- end }}
          ports:
            - name: http
              containerPort: 8080
            {{- if $webhook }}
            - name: webhook
              containerPort: 9443
            {{- end }}
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - name: tmp
              mountPath: /tmp
            {{- if .Values.hetzner.enabled }}
            - name: hetzner
              mountPath: /var/run/secrets/hetzner
              readOnly: true
            {{- end }}
            {{- if $webhook }}
            - name: webhook-tls
              mountPath: /etc/reconciler/webhook
              readOnly: true
            {{- end }}
            {{- if $bundle }}
            - name: bundle
              mountPath: /etc/reconciler/bundle
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir:
            sizeLimit: 16Mi
        {{- if .Values.hetzner.enabled }}
        - name: hetzner
          secret:
            secretName: {{ quote .Values.hetzner.existingSecret }}
            items:
              - key: {{ quote .Values.hetzner.existingSecretKey }}
                path: token
        {{- end }}
        {{- if $webhook }}
        - name: webhook-tls
          secret:
            secretName: {{ quote .Values.snapshotCpu.webhook.existingSecret }}
        {{- end }}
        {{- if $bundle }}
        - name: bundle
          configMap:
            name: {{ quote .Values.teardown.bundleConfigMap }}
            optional: true
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "reconciler.metadata" (list $ "") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "reconciler.selector" . | nindent 6 }}
