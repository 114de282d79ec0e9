# `docker compose up` trains; `docker compose up stress` runs a stress test. Grafana is at http://127.0.0.1:3000.
# The variables are listed in docs/compose.md.
name: fednode

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-fednode: &fednode
  <<: *confined
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  stop_grace_period: 30s  # a run with shards takes up to 20 s to reach a checkpoint

x-serving: &serving
  <<: *fednode
  working_dir: /runs
  volumes:
    - runs:/runs
    - cache:/cache
    - secrets:/secrets:ro
    - ${FEDNODE_CONFIGS:-../configs}:/configs:ro
    - ${FEDNODE_DATA:-.}:/data:ro
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - >-
        import http.client; link = http.client.HTTPConnection('127.0.0.1:8000');
        link.request('GET', '/healthz'); raise SystemExit(link.getresponse().status != 200)
    interval: 5s
    start_period: 60s

services:
  # Makes the fleet's token, once. Prometheus reads it as another user.
  token:
    <<: *fednode
    entrypoint:
      - python
      - -c
      - >-
        import pathlib, secrets; path = pathlib.Path('/secrets/token');
        path.exists() or path.write_text(secrets.token_urlsafe())
    network_mode: none
    volumes: ["secrets:/secrets"]

  coordinator:
    <<: *serving
    command: >-
      coordinator "/configs/${FEDNODE_CONFIG:-quickstart.yaml}" ${FEDNODE_ARGS:-}
      --out "/runs/${FEDNODE_RUN:-${FEDNODE_CONFIG:-quickstart.yaml}}"
      --listen 0.0.0.0:50051 --http 0.0.0.0:8000 --token-file /secrets/token --stay
    ports: ["127.0.0.1:${FEDNODE_PORT:-8000}:8000"]
    restart: on-failure:5
    depends_on:
      prometheus: {condition: service_healthy}

  node:
    <<: *fednode
    command: >-
      node --connect coordinator:50051 --token-file /secrets/token --count ${FEDNODE_FORKS:-1} ${FEDNODE_NODE_ARGS:-}
    working_dir: /configs  # where --allow finds a module
    volumes:
      - cache:/cache
      - secrets:/secrets:ro
      - ${FEDNODE_CONFIGS:-../configs}:/configs:ro
    healthcheck:
      # A node has no port, so this looks for an established connection to port 50051.
      test: [CMD, grep, -qs, ":C383 01 ", /proc/net/tcp, /proc/net/tcp6]
      interval: 5s
      start_period: 60s
    deploy: {replicas: "${FEDNODE_NODES:-2}"}
    restart: on-failure  # a node exits 0 once its run has finished
    depends_on:
      token: {condition: service_completed_successfully}

  stress:
    <<: *serving
    profiles: [stress]
    command: >-
      stress "/configs/${FEDNODE_CONFIG:-quickstart.yaml}" ${FEDNODE_ARGS:-}
      --http 0.0.0.0:8000 --token-file /secrets/token --stay
    depends_on:
      prometheus: {condition: service_healthy}
      grafana: {condition: service_healthy}

  prometheus:
    <<: *confined
    image: docker.io/prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.size=2GB
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
      - secrets:/secrets:ro
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    healthcheck:
      test: [CMD, promtool, query, instant, "http://127.0.0.1:9090", "vector(1)"]
      interval: 2s
      start_period: 60s
    restart: on-failure
    depends_on:
      token: {condition: service_completed_successfully}

  grafana:
    <<: *confined
    image: docker.io/grafana/grafana:12.1.1
    environment:
      # Everyone on loopback may look, and there is no account to log in to.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      # Nothing calls home.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_ANALYTICS_FEEDBACK_LINKS_ENABLED: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
      GF_DASHBOARDS_MIN_REFRESH_INTERVAL: 1s
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]
      interval: 2s
      start_period: 120s
    restart: on-failure

volumes:
  cache:
  prometheus:
  runs:
  secrets:
