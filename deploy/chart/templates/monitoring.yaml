{{- if .Values.monitoring.enabled }}
{{- range list "service-monitor" "alerts" }}
{{- $object := $.Files.Get (printf "files/%s.yaml" .) | fromYaml }}
{{- $_ := set $object.metadata "namespace" $.Release.Namespace }}
{{- with $.Values.monitoring.labels }}
{{- $_ := set $object.metadata "labels" . }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
