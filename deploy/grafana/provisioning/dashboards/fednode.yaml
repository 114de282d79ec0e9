apiVersion: 1
providers:
  - name: fednode
    type: file
    options: {path: /etc/grafana/dashboards}
