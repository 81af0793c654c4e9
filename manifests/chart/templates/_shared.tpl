{{/*
Rights, CRDs, admission rules, alerts and the dashboard are written once, for kustomize. The chart
reads them through the links in shared/, which `helm package` replaces with the files.
*/}}

{{/* Takes (list $ PATH). */}}
{{- define "reconciler.file" -}}
{{- $path := print "shared/" (last .) -}}
{{- (first .).Files.Get $path | required (print $path " is missing: check out the chart with its symbolic links, or copy it with cp -RL") -}}
{{- end }}

{{/* The objects in such a file, as a JSON array. */}}
{{- define "reconciler.objects" -}}
{{- $objects := list -}}
{{- range regexSplit "(?m)^---\\s*$" (include "reconciler.file" .) -1 -}}
{{- with fromYaml . }}{{ $objects = append $objects . }}{{ end -}}
{{- end -}}
{{- toJson $objects -}}
{{- end }}

{{/* The enabled features, each with its folder in components/, as a JSON object. */}}
{{- define "reconciler.features" -}}
{{- $features := dict -}}
{{- range list "hetzner" "hypervisors" "policyHold" "sandboxes" "snapshotCpu" "teardown" -}}
{{- $values := get $.Values . -}}
{{- if $values.enabled -}}
{{- $_ := set $features . (list (kebabcase .) $values.mode | compact | join "-") -}}
{{- end -}}
{{- end -}}
{{- if not $features -}}
{{- fail "No feature is on. Set at least one of hetzner.enabled, hypervisors.enabled, policyHold.enabled, sandboxes.enabled, snapshotCpu.enabled and teardown.enabled." -}}
{{- end -}}
{{- toJson $features -}}
{{- end }}
