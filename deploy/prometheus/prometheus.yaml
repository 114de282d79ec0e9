global:
  scrape_interval: 2s
  evaluation_interval: 5s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: coordinator
    authorization: {credentials_file: /secrets/token}
    static_configs:
      - targets: ["coordinator:8000"]

  - job_name: stress
    scrape_interval: 1s
    authorization: {credentials_file: /secrets/token}
    static_configs:
      - targets: ["stress:8000"]
