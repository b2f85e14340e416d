# STREAMWARD_UPSTREAM=https://api.example.com/v1 docker compose up -d
#
# Clients then use http://HOST:8080/v1. Settings go in .env (see .env.example); docs/deployment.md has the rest.
name: streamward

x-service: &service
  restart: unless-stopped
  security_opt: ['no-new-privileges:true']
  # There is a log line for every request, and Docker would keep them all.
  logging:
    driver: json-file
    options: { max-size: 50m, max-file: '5' }

services:
  nginx:
    <<: *service
    image: nginx:1.28-alpine
    ports:
      - '${HTTP_PORT:-8080}:80'
      # - '443:443' # with nginx/streamward/tls.conf
    volumes:
      - ./nginx:/etc/nginx:ro
      - ./nginx/compose-gateways.conf:/etc/nginx/streamward/gateways.conf:ro
    depends_on:
      gateway: { condition: service_healthy }
    # nginx stops first, and on this signal it waits for its streams.
    stop_signal: SIGQUIT
    stop_grace_period: 630s

  gateway:
    <<: *service
    build: .
    deploy:
      replicas: ${GATEWAY_REPLICAS:-2}
    # For the ${KEYS} of your own config file, and HTTPS_PROXY.
    env_file:
      - { path: .env, required: false }
    environment:
      STREAMWARD_UPSTREAM: ${STREAMWARD_UPSTREAM:-}
      STREAMWARD_CORS: ${STREAMWARD_CORS:-}
      STREAMWARD_CONFIG: ${STREAMWARD_CONFIG:-/etc/streamward.yaml}
      # nginx and Prometheus look here, whatever .env says.
      STREAMWARD_LISTEN: 0.0.0.0:8080
      STREAMWARD_ADMIN: 0.0.0.0:9464
    configs:
      - { source: gateway, target: /etc/streamward.yaml }
    volumes:
      - ./config:/config:ro
    ports:
      # Each replica's status page gets a free port: `docker compose ps gateway` lists them.
      - '127.0.0.1::9464'
    depends_on: [valkey]
    init: true
    cap_drop: [ALL]
    # Outlasts timeouts.drain (600s). Docker's own 10 s would cut streams.
    stop_grace_period: 630s

  valkey:
    <<: *service
    image: valkey/valkey:8.1-alpine
    # Everything in it expires, so answers need never be written to disk.
    command: [valkey-server, --save, '', --maxmemory, 512mb]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    ports:
      - '127.0.0.1:${PROMETHEUS_PORT:-9090}:9090'
    volumes:
      - ./config/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    ports:
      - '127.0.0.1:${GRAFANA_PORT:-3000}:3000'
    environment:
      # Read-only and without accounts, so that there is no default password to forget.
      GF_AUTH_ANONYMOUS_ENABLED: 'true'
      GF_AUTH_DISABLE_LOGIN_FORM: 'true'
      GF_AUTH_BASIC_ENABLED: 'false'
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: 'true'
      GF_ANALYTICS_REPORTING_ENABLED: 'false'
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamward.json
    volumes:
      - ./config/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./config/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./config/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]

configs:
  gateway:
    content: |
      redis: redis://valkey:6379
      # Docker's default range, so that records show the client's address and not nginx's.
      trusted_proxies: [172.16.0.0/12]

volumes:
  prometheus:
