# Sends aplomb each change to an object, without its content. Start kube-apiserver with:
#
#   --audit-policy-file=policy.yaml --audit-webhook-config-file=webhook.yaml --audit-webhook-batch-max-wait=200ms
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    resources:
      - { group: "", resources: [events, "*/status"] }
      - { group: coordination.k8s.io }
      - { group: events.k8s.io }
  - level: Metadata
    verbs: [create, update, patch, delete]
