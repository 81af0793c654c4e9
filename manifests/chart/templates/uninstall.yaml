{{/*
`reconciler release`, after Helm has deleted the service and its rights. The Job brings rights of
its own: what the enabled features may read and patch, and the deletion of stand-in policies.
*/}}
{{- define "reconciler.hook" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- if .Values.uninstall.release }}
{{- $name := print (include "reconciler.name" .) "-uninstall" }}
{{- $role := print $name (include "reconciler.clusterSuffix" .) }}
{{- $features := include "reconciler.features" . | fromJson }}
{{- /* Not the service's labels, or its Services and disruption budget would take in this pod. */}}
{{- $labels := dict "app.kubernetes.io/name" "reconciler-uninstall" "app.kubernetes.io/instance" .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "reconciler.metadata" (list $ "-uninstall") | nindent 2 }}
  {{- include "reconciler.hook" 0 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels: {{- include "reconciler.labels" . | nindent 4 }}
  {{- include "reconciler.hook" 0 | nindent 2 }}
rules:
  # To see that no leader still runs these features.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list]
  {{- if .Values.policyHold.enabled }}
  # To delete stand-ins.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [delete]
  {{- end }}
  {{- range $features }}
  {{- range include "reconciler.objects" (list $ (print "components/" . "/rbac.yaml")) | fromJsonArray }}
  {{- if eq .kind "ClusterRole" }}
  {{- range $rule := .rules }}
  {{- with without .verbs "watch" "create" "update" "delete" }}
  - {{ set $rule "verbs" . | toJson }}
  {{- end }}
  {{- end }}
  {{- end }}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels: {{- include "reconciler.labels" . | nindent 4 }}
  {{- include "reconciler.hook" 1 | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $role }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ quote .Release.Namespace }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "reconciler.metadata" (list $ "-uninstall") | nindent 2 }}
  {{- include "reconciler.hook" 0 | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
  policyTypes: [Egress]
  egress:
    - {}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "reconciler.metadata" (list $ "-uninstall") | nindent 2 }}
  {{- include "reconciler.hook" 2 | nindent 2 }}
spec:
  # The leader lost its rights before it could give up its Lease, and `release` refuses until
  # that Lease has run out. Four retries span 150 s, within Helm's default timeout.
  backoffLimit: 4
  template:
    metadata:
      labels: {{- merge (deepCopy $labels) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "reconciler.pod" . | nindent 6 }}
      containers:
        - {{ include "reconciler.container" . | indent 10 | trim }}
          args:
            - release
            {{- range $feature, $_ := $features }}
            - --feature={{ snakecase $feature }}
            {{- end }}
          env:
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
            - name: RECONCILER_LEASE
              value: {{ include "reconciler.name" . }}
          {{- with .Values.extraVolumeMounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with .Values.extraVolumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
