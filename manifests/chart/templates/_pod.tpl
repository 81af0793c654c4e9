{{/* What the service's pods and the uninstall Job's have in common. */}}
{{- define "reconciler.pod" -}}
# A Service named "reconciler" would otherwise inject RECONCILER_* variables.
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" "affinity" }}
{{- with get $.Values $field }}
{{ $field }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "reconciler.container" -}}
{{- $image := .Values.image -}}
{{- $version := ternary (print ":" ($image.tag | default .Chart.AppVersion)) (print "@" $image.digest) (empty $image.digest) -}}
name: reconciler
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* The variables that the values set, as a JSON object. */}}
{{- define "reconciler.variables" -}}
{{- $env := dict "RECONCILER_DRY_RUN" .Values.dryRun "RECONCILER_LEASE" (include "reconciler.name" .) -}}
{{- range $key, $value := .Values.settings -}}
{{- $_ := set $env (print "RECONCILER_" (snakecase $key | upper)) $value -}}
{{- end -}}

{{- $otherNames := dict
  "hetzner.clusterName" "CLUSTER_NAME"
  "hetzner.endpoint" "HCLOUD_ENDPOINT"
  "snapshotCpu.configMap" "RECONCILER_SNAPSHOT_CPU_CONFIGMAP"
  "snapshotCpu.rulesConfigMap" "RECONCILER_SNAPSHOT_CPU_RULES_CONFIGMAP"
  "snapshotCpu.cpuClass" "VK_SNAPSHOT_CPU_CLASS"
  "snapshotCpu.nodeName" "VK_NODE_NAME"
-}}
{{- range $feature, $_ := include "reconciler.features" . | fromJson -}}
{{- $values := get $.Values $feature -}}
{{- $switch := print "RECONCILER_" (snakecase $feature | upper) -}}
{{- $_ := set $env $switch ($values.mode | default true) -}}
{{- if eq $feature "teardown" }}{{ $values = omit $values "namespaces" }}{{ end -}}
{{- range $key, $value := omit $values "enabled" "mode" "existingSecret" "existingSecretKey" "allowExec" "policy" "webhook" "bundleConfigMap" -}}
{{- $name := get $otherNames (print $feature "." $key) | default (print $switch "_" (snakecase $key | upper)) -}}
{{- $_ := set $env $name (ternary (join "," $value) $value (kindIs "slice" $value)) -}}
{{- end -}}
{{- end -}}

{{- if .Values.hetzner.enabled -}}
{{- $_ := set $env "HCLOUD_TOKEN_FILE" "/var/run/secrets/hetzner/token" -}}
{{- end -}}
{{- if and .Values.snapshotCpu.enabled .Values.snapshotCpu.policy.enabled -}}
{{- $_ := set $env "RECONCILER_SNAPSHOT_CPU_POLICY_PARAMS" (print (include "reconciler.name" .) "-snapshot-cpu-params") -}}
{{- end -}}
{{- if and .Values.snapshotCpu.enabled .Values.snapshotCpu.webhook.enabled -}}
{{- $_ := set $env "RECONCILER_SNAPSHOT_CPU_WEBHOOK_ADDRESS" ":9443" -}}
{{- $_ := set $env "RECONCILER_SNAPSHOT_CPU_WEBHOOK_CERT_DIR" "/etc/reconciler/webhook" -}}
{{- end -}}
{{- if and .Values.teardown.enabled .Values.teardown.bundleConfigMap -}}
{{- $_ := set $env "RECONCILER_TEARDOWN_BUNDLE" "/etc/reconciler/bundle" -}}
{{- end -}}
{{- if .Values.otlp.endpoint -}}
{{- $_ := set $env "OTEL_EXPORTER_OTLP_ENDPOINT" .Values.otlp.endpoint -}}
{{- $_ := set $env "OTEL_EXPORTER_OTLP_PROTOCOL" .Values.otlp.protocol -}}
{{- if hasKey .Values.otlp "sampleRatio" -}}
{{- $_ := set $env "OTEL_TRACES_SAMPLER" "parentbased_traceidratio" -}}
{{- $_ := set $env "OTEL_TRACES_SAMPLER_ARG" .Values.otlp.sampleRatio -}}
{{- end -}}
{{- end -}}

{{- range $name, $value := $env -}}
{{- if eq (toString $value) "" }}{{ $_ := unset $env $name }}{{ end -}}
{{- end -}}
{{- range .Values.extraEnv -}}
{{- if hasKey $env .name }}{{ fail (print "extraEnv: " .name " is set by another of the chart's values") }}{{ end -}}
{{- end -}}
{{- toJson $env -}}
{{- end }}
