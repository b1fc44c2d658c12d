{{- $secret := required "set existingSecret to a Secret with database-url, encryption-key and admin-token" .Values.existingSecret }}
{{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository }}
{{- $scheme := include "aplomb.scheme" . | upper }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "aplomb.name" . }}
  labels:
    {{- include "aplomb.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "aplomb.name" . }}-replicas
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "aplomb.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "aplomb.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      serviceAccountName: {{ .Values.serviceAccount.name | default (include "aplomb.name" .) }}
      automountServiceAccountToken: {{ .Values.serviceAccount.mountToken }}
      # Or every provider would inherit variables for each Service of the namespace.
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- with get $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "aplomb.selector" . | nindent 20 }}
        {{- end }}
      containers:
        - name: aplomb
          image: "{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/aplomb/aplomb.toml
            - "--listen=[::]:7373"
            - --data-dir=/var/lib/aplomb/.local/share/aplomb
            - --log-format={{ .Values.logFormat }}
          env:
            - name: APLOMB_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: {{ quote $secret }}, key: database-url }
            - name: APLOMB_ENCRYPTION_KEY
              valueFrom:
                secretKeyRef: { name: {{ quote $secret }}, key: encryption-key }
            - name: APLOMB_OLD_ENCRYPTION_KEYS
              valueFrom:
                secretKeyRef: { name: {{ quote $secret }}, key: old-encryption-keys, optional: true }
            - name: APLOMB_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: { name: {{ quote $secret }}, key: admin-token }
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: api
              containerPort: 7373
          # The API answers once the migrations have run.
          startupProbe:
            httpGet: { path: /healthz, port: api, scheme: {{ $scheme }} }
            periodSeconds: 2
            failureThreshold: 300
          # Not /readyz: while the database is down, the daemon holds results that a restart would lose.
          livenessProbe:
            httpGet: { path: /healthz, port: api, scheme: {{ $scheme }} }
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: api, scheme: {{ $scheme }} }
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - { name: home, mountPath: /var/lib/aplomb }
            - { name: tmp, mountPath: /tmp }
            - { name: settings, mountPath: /etc/aplomb, readOnly: true }
            {{- if .Values.tls.secretName }}
            - { name: tls, mountPath: /run/tls, readOnly: true }
            {{- end }}
            {{- range $index, $name := .Values.secretMounts }}
            - { name: secret-{{ $index }}, mountPath: /run/secrets/{{ $name }}, readOnly: true }
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if not .Values.persistence.enabled }}
        - { name: home, emptyDir: {} }
        {{- end }}
        - { name: tmp, emptyDir: {} }
        - name: settings
          configMap: { name: {{ include "aplomb.name" . }}, defaultMode: 0555 }
        {{- with .Values.tls.secretName }}
        - name: tls
          secret: { secretName: {{ quote . }} }
        {{- end }}
        {{- range $index, $name := .Values.secretMounts }}
        - name: secret-{{ $index }}
          secret: { secretName: {{ quote $name }} }
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- if .Values.persistence.enabled }}
  volumeClaimTemplates:
    - metadata:
        name: home
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
  {{- end }}
