image: { repository: registry.example.com/aplomb, pullPolicy: Always }
imagePullSecrets: [{ name: registry }]
existingSecret: aplomb
settings: |
  [repositories.infra]
  url         = "git@git.example.com:ops/infra.git"
  ssh_key     = { file = "/run/secrets/deploy-key/id" }
  known_hosts = "known_hosts"

  [stacks.network]
  repository  = "infra"
  parallelism = 4
files:
  known_hosts: "git.example.com ssh-ed25519 AAAA\n"
secretMounts: [deploy-key]
env: [{ name: APLOMB_LOG, value: debug }]
envFrom: [{ secretRef: { name: cloud } }]
logFormat: text
replicas: 3
terminationGracePeriodSeconds: 1000000
persistence: { size: 20Gi, storageClass: fast }
tls: { secretName: aplomb-tls }
service: { port: 443, annotations: { example.com/note: "1" } }
serviceAccount: { mountToken: true, annotations: { example.com/role: aplomb } }
serviceMonitor:
  enabled: true
  labels: { release: monitoring }
  tlsConfig: { serverName: aplomb.example.com, ca: { secret: { name: aplomb-tls, key: ca.crt } } }
prometheusRule: { enabled: true, labels: { release: monitoring } }
resources: { limits: { memory: 8Gi } }
podAnnotations: { example.com/note: "1" }
podLabels: { team: ops }
nodeSelector: { pool: ops }
tolerations: [{ key: ops, operator: Exists }]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{ matchExpressions: [{ key: pool, operator: Exists }] }]
extraVolumes: [{ name: mirror, persistentVolumeClaim: { claimName: providers } }]
extraVolumeMounts: [{ name: mirror, mountPath: /srv/providers }]
