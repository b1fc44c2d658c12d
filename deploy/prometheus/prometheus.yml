# The Compose file uses this as it is. For a Prometheus of your own, copy the rule file and the job.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alert rules and the Grafana dashboard know the job by this name.
  - job_name: aplomb
    # With `tls` in aplomb's settings:
    # scheme: https
    # tls_config: { ca_file: ca.pem }
    static_configs:
      # Each replica, never a load balancer: a replica gives only its own stacks.
      - targets: ["aplomb:7373"]
        # To keep several installations apart:
        # labels: { namespace: production }
