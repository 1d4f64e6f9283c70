# One host, with no passwords: every port is published on loopback only. See docs/development.md.
name: fraudline

x-servers: &servers
  FRAUDLINE_KAFKA: kafka:19092
  FRAUDLINE_REDIS: redis://redis:6379

# A namespace of its own keeps the demo's model and history away from real ones.
x-demo-servers: &demo-servers
  <<: *servers
  FRAUDLINE_NAMESPACE: demo

x-http: &http
  FRAUDLINE_HTTP_HOST: 0.0.0.0
  FRAUDLINE_HTTP_PORT: "9100"

# With none, the API makes a token and logs it.
x-token: &token
  FRAUDLINE_API_TOKEN: ${FRAUDLINE_API_TOKEN:-}

x-fraudline: &fraudline
  build: .
  init: true
  cap_drop: [ALL]
  environment: *servers
  depends_on:
    kafka: { condition: service_healthy }
    redis: { condition: service_healthy }

x-worker: &worker
  <<: *fraudline
  command: [serve]
  stop_grace_period: 30s
  # Docker picks each replica's port on the host: docker compose port --index 1 worker 9100
  ports: ["127.0.0.1::9100"]
  healthcheck:
    # Not /readyz: a worker that waits for its first model is well.
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9100/healthz')"]
    interval: 5s
    timeout: 5s
    start_period: 60s

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_NODE_ID: "1"
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: HOST://:9092,CONTROLLER://:9093,INSIDE://:19092
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTROLLER:PLAINTEXT,INSIDE:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # As many as fraudline would create, in case a producer comes first.
      KAFKA_NUM_PARTITIONS: "12"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 20s
      start_period: 90s

  redis:
    image: redis:7.4
    restart: unless-stopped
    # An evicted history would make a known client look new.
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      # While Redis loads its file, it answers with an error that redis-cli counts as success.
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      timeout: 5s
      start_period: 120s

  worker:
    <<: *worker
    restart: unless-stopped
    environment:
      <<: [*servers, *http]

  api:
    <<: *fraudline
    restart: unless-stopped
    command: [api, --host, 0.0.0.0]
    ports: ["127.0.0.1:8000:8000"]
    environment:
      <<: [*servers, *token]

  archive:
    <<: *fraudline
    restart: unless-stopped
    command: [archive]
    ports: ["127.0.0.1::9100"]
    volumes: ["archive:/data"]
    environment:
      <<: [*servers, *http]
      FRAUDLINE_ARCHIVE: /data/archive

  review:
    <<: *fraudline
    profiles: [review]
    restart: unless-stopped
    command: [review, --host, 0.0.0.0, --port, "8080", --database, /data/review.sqlite]
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["review:/data", "archive:/kept:ro"]
    environment:
      <<: *servers
      FRAUDLINE_ARCHIVE: /kept/archive

  demo-prepare:
    <<: *fraudline
    profiles: [demo]
    environment: &demo-archive
      <<: *demo-servers
      FRAUDLINE_ARCHIVE: /data/archive
    volumes: ["demo:/data"]
    entrypoint: [sh, -ec]
    command:
      - |
        fraudline synth --rows 50000 --out made-up
        fraudline train made-up --train-until 72 --out bundle
        fraudline model push bundle --promote
        fraudline backfill made-up --bundle bundle --until 72

  demo-worker:
    <<: *worker
    profiles: [demo]
    environment:
      <<: [*demo-servers, *http]
    depends_on:
      demo-prepare: { condition: service_completed_successfully }

  demo-archive:
    <<: *fraudline
    profiles: [demo]
    environment: *demo-archive
    volumes: ["demo:/data"]
    command: [archive]
    depends_on:
      demo-prepare: { condition: service_completed_successfully }

  demo-replay:
    <<: *fraudline
    profiles: [demo]
    environment: *demo-servers
    volumes: ["demo:/data"]
    command: [replay, made-up, --bundle, bundle, --from, "73", --rate, "50"]
    depends_on:
      demo-worker: { condition: service_healthy }

  demo-api:
    <<: *fraudline
    profiles: [demo]
    command: [api, --host, 0.0.0.0]
    ports: ["127.0.0.1:8001:8000"]
    environment:
      <<: [*demo-servers, *token]
    depends_on:
      demo-worker: { condition: service_healthy }

  demo-review:
    <<: *fraudline
    profiles: [demo]
    environment: *demo-archive
    volumes: ["demo:/data"]
    command: [review, --host, 0.0.0.0, --port, "8081", --database, /data/review.sqlite]
    ports: ["127.0.0.1:8081:8081"]
    depends_on:
      demo-prepare: { condition: service_completed_successfully }

volumes:
  kafka:
  redis:
  archive:
  review:
  demo:
