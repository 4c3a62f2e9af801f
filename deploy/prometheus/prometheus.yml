# Scrapes `highwater dev`. For a cluster, list the admin listener of every node, controllers too.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml
  - names.yml

scrape_configs:
  - job_name: highwater
    static_configs:
      - targets: ["127.0.0.1:9644"]
    # For nodes with TLS and admin.metrics.token:
    # scheme: https
    # tls_config: { ca_file: ca.pem }
    # authorization: { credentials_file: metrics-token }
