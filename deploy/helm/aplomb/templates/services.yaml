apiVersion: v1
kind: Service
metadata:
  name: {{ include "aplomb.name" . }}
  labels:
    {{- include "aplomb.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "aplomb.selector" . | nindent 4 }}
  ports:
    - name: {{ include "aplomb.scheme" . }}
      port: {{ .Values.service.port }}
      targetPort: api
---
# Each replica by itself, also while it finishes an apply before it stops.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "aplomb.name" . }}-replicas
  labels:
    {{- include "aplomb.labels" . | nindent 4 }}
    app.kubernetes.io/component: replicas
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "aplomb.selector" . | nindent 4 }}
  ports:
    - name: {{ include "aplomb.scheme" . }}
      port: 7373
      targetPort: api
