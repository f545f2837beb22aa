# Outlast on one machine. See docs/how-to/deploy.md.
name: outlast

x-outlast: &outlast
  build: {context: .., dockerfile: infra/Dockerfile}
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    postgres: {condition: service_healthy}
    temporal-namespace: {condition: service_completed_successfully}

x-connections: &connections
  TEMPORAL_ADDRESS: temporal:7233
  OUTLAST_STORE: postgresql://outlast@postgres/outlast
  PGPASSWORD: ${OUTLAST_DB_PASSWORD:?set it in infra/.env}

x-checked: &checked {interval: 10s, timeout: 5s, retries: 6, start_period: 60s}

services:
  postgres:
    image: postgres:16-bookworm
    restart: unless-stopped
    # Temporal may open 120 connections, and each worker or console 12.
    command: [postgres, -c, max_connections=300]
    shm_size: 256mb
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
      TEMPORAL_DB_PASSWORD: ${TEMPORAL_DB_PASSWORD:?set it in infra/.env}
      OUTLAST_DB_PASSWORD: ${OUTLAST_DB_PASSWORD:?set it in infra/.env}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *checked
      # By TCP, because the server that runs databases.sql already answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]

  # Creates or upgrades Temporal's tables, and exits. Keep its version that of the server.
  temporal-schema:
    image: &admin-tools temporalio/admin-tools:1.31.0
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      SQL_PASSWORD: ${TEMPORAL_DB_PASSWORD:?set it in infra/.env}
    entrypoint: [/bin/sh, -ec]
    command:
      - |
        migrate() {
          tool="temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u temporal --db $$1"
          $$tool setup-schema -v 0.0
          $$tool update-schema -d /etc/temporal/schema/postgresql/v12/$$2/versioned
        }
        migrate temporal temporal
        migrate temporal_visibility visibility

  # It has no authentication, so it is not published.
  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    depends_on:
      temporal-schema: {condition: service_completed_successfully}
    environment:
      DB: postgres12
      DB_PORT: 5432
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: ${TEMPORAL_DB_PASSWORD:?set it in infra/.env}
      BIND_ON_IP: 0.0.0.0
      # This cannot change once the database has been used.
      NUM_HISTORY_SHARDS: 16
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/config/dynamicconfig/outlast.yaml
    volumes:
      - ./temporal.yaml:/etc/temporal/config/dynamicconfig/outlast.yaml:ro
    healthcheck:
      <<: *checked
      test: [CMD, nc, -z, 127.0.0.1, "7233"]

  # Creates the namespace if it is missing, and exits.
  temporal-namespace:
    image: *admin-tools
    depends_on:
      temporal: {condition: service_healthy}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    entrypoint: [/bin/sh, -ec]
    command:
      - |
        for try in $$(seq 60); do
          temporal operator namespace describe --namespace default && exit
          temporal operator namespace create --namespace default --retention 168h || sleep 2
        done
        exit 1

  temporal-ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    depends_on:
      temporal: {condition: service_healthy}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      # It has no login, so it must not be a way to send a decision.
      TEMPORAL_DISABLE_WRITE_ACTIONS: "true"
      TEMPORAL_NOTIFY_ON_NEW_VERSION: "false"
    ports: ["127.0.0.1:8233:8080"]
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/"]

  collector:
    build: {context: ., dockerfile: collector.Dockerfile}
    restart: unless-stopped
    command: [--config=/etc/otelcol/config.yaml]
    volumes:
      - ./collector.yaml:/etc/otelcol/config.yaml:ro
    healthcheck:
      <<: *checked
      test: [CMD, /busybox, wget, -q, -O, /dev/null, "http://127.0.0.1:13133/"]

  worker:
    <<: *outlast
    command: [outlast, worker, /opt/agents.py]
    deploy: {replicas: 2}
    # A worker drains for up to 125 s, and then sends its last telemetry. Raise this with --drain.
    stop_grace_period: 160s
    environment:
      <<: *connections
      # They share the volume, so any of them can take any run.
      OUTLAST_HOST: workspaces
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
      OUTLAST_MODEL: ${OUTLAST_MODEL:?set it in infra/.env}
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      OUTLAST_WEBHOOK_URL:
      OUTLAST_WEBHOOK_SECRET:
    volumes:
      - workspaces:/workspaces
    healthcheck:
      <<: *checked
      test: [CMD, python, /opt/polling.py, outlast]
      interval: 30s
      timeout: 15s
      retries: 3

  console:
    <<: *outlast
    command:
      - outlast
      - console
      - --host=0.0.0.0
      - --port=8420
      - --tokens=/opt/tokens.toml
      - --temporal-ui=http://127.0.0.1:8233
    environment:
      <<: *connections
      CONSOLE_APPROVER_TOKEN: ${CONSOLE_APPROVER_TOKEN:?set it in infra/.env}
      CONSOLE_VIEWER_TOKEN: ${CONSOLE_VIEWER_TOKEN:?set it in infra/.env}
    volumes:
      - ./tokens.toml:/opt/tokens.toml:ro
    ports: ["127.0.0.1:8420:8420"]
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8420/healthz')"]

volumes:
  postgres:
  workspaces:
