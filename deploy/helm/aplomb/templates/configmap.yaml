{{- /* A byte order mark is valid only at the start. */}}
{{- $settings := trimPrefix "\ufeff" .Values.settings }}
{{- if .Values.tls.secretName }}
{{- /* First, since a key after a table's header would belong to that table. */}}
{{- $settings = print "tls = { cert = \"/run/tls/tls.crt\", key = \"/run/tls/tls.key\" }\n" $settings }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "aplomb.name" . }}
  labels:
    {{- include "aplomb.labels" . | nindent 4 }}
data:
  aplomb.toml: {{ toJson $settings }}
  {{- range $name, $text := .Values.files }}
  {{ quote $name }}: {{ toJson $text }}
  {{- end }}
