# docs/deploying.md shows an installation.

image:
  # Required. No image is published: build the Dockerfile, and push it to a registry of yours.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Required: the name of a Secret with the keys `database-url`, `encryption-key` and `admin-token`,
# and during a rotation `old-encryption-keys`. The chart makes no Secret and runs no PostgreSQL.
existingSecret: ""

# The text of aplomb.toml, most easily given with `--set-file settings=aplomb.toml`. It goes into a
# ConfigMap, so name secrets as `{ file = … }` or `{ env = … }`. Pods take up a change without a
# restart. The chart overrides `listen`, `data_dir` and `log_format`.
settings: |
  [defaults]
  interval = "1m"

# More files beside aplomb.toml, by name: known_hosts, a policy command. All are executable.
files: {}

# Names of Secrets. Each one's keys appear as /run/secrets/NAME/KEY.
secretMounts: []

# As in a container: for `{ env = … }`, providers' credentials, TF_CLI_CONFIG_FILE and APLOMB_LOG.
env: []
envFrom: []

# text or json.
logFormat: json

# Replicas share out the stacks, and no disk. Use 1 if stacks write files that must last.
replicas: 2

# A stopping pod finishes the provider calls that it has begun, and one that is killed leaves open
# intents. Keep this above the time of your longest create, update or delete.
terminationGracePeriodSeconds: 7260

# A volume for each replica's mirrors, providers and working folders. Without it they are fetched again
# for each new pod, and files that providers wrote count as drift.
persistence:
  enabled: true
  size: 10Gi
  # The cluster's default if empty.
  storageClass: ""

tls:
  # The name of a kubernetes.io/tls Secret. With it, the port serves only TLS.
  secretName: ""

service:
  type: ClusterIP
  port: 7373
  annotations: {}

serviceAccount:
  # An existing one. If empty, the chart makes one with these annotations, and binds no role to it.
  name: ""
  annotations: {}
  # For a kubernetes provider that manages this cluster.
  mountToken: false

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}
  # At most 1m, for the alert rules.
  interval: 30s
  # With `tls`: the `ca` and `serverName` with which Prometheus checks the certificate.
  tlsConfig: {}
prometheusRule:
  # The rules cover every namespace, so one release with them is enough for a Prometheus.
  enabled: false
  labels: {}

# Providers take most of the memory: `pool.memory` (1 GiB), and those of the runs under way, each
# with a runner of up to `runner_memory` (2 GiB).
# Add a limit once you know the peak, with room to spare: a pod that is killed for it leaves open intents.
resources:
  requests:
    cpu: 250m
    memory: 2Gi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # Or each start would change the modes of the files that providers wrote.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
# If empty, replicas prefer different nodes.
affinity: {}
extraVolumes: []
extraVolumeMounts: []
