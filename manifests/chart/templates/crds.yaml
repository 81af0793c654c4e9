{{- $folders := dict "hetzner" "hetzner" "hypervisors" "hypervisor" "sandboxes" "opensandbox" "teardown" "hive" -}}
{{- range $feature, $folder := $folders }}
{{- if get $.Values.crds $feature }}
{{- range $path, $_ := $.Files.Glob (print "shared/crds/" $folder "/*.yaml") }}
{{- range include "reconciler.objects" (list $ (trimPrefix "shared/" $path)) | fromJsonArray }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
