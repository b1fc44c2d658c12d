{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "aplomb.name" . }}
  labels:
    {{- include "aplomb.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # No pod is ready while the database is down, and that must not hold up the drain of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "aplomb.selector" . | nindent 6 }}
{{- end }}
