{{/* Short enough for the suffixes that Kubernetes adds to a StatefulSet's name. */}}
{{- define "aplomb.name" -}}
{{- ternary .Release.Name (printf "%s-aplomb" .Release.Name) (contains "aplomb" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "aplomb.selector" -}}
app.kubernetes.io/name: aplomb
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "aplomb.labels" -}}
{{ include "aplomb.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "aplomb.scheme" -}}
{{ if .Values.tls.secretName }}https{{ else }}http{{ end }}
{{- end }}
