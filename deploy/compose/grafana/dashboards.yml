apiVersion: 1
providers:
  - name: aplomb
    type: file
    options:
      path: /etc/grafana/dashboards
