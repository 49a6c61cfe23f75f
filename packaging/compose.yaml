# Three brokers, which clients on this machine reach at localhost:29091, 29092 and 29093.
# Other containers of the project use broker-1:9092, and Prometheus broker-1:10092.
#
#     docker compose --file packaging/compose.yaml up --build --wait

name: corelog

x-broker: &broker
  build:
    context: ..
    dockerfile: packaging/Dockerfile
  security_opt:
    - seccomp=seccomp.json
    - no-new-privileges=true
  cap_drop: [ALL]
  read_only: true
  ulimits:
    nofile: 65536
    memlock: 1073741824
  restart: unless-stopped
  stop_grace_period: 1m
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:10092/readyz"]
    interval: 5s
    start_period: 1m

x-settings: &settings
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@broker-1:9093,2@broker-2:9093,3@broker-3:9093
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
  KAFKA_LISTENERS: INTERNAL://:9092,CONTROLLER://:9093,EXTERNAL://:9094
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT,EXTERNAL:PLAINTEXT
  KAFKA_DEFAULT_REPLICATION_FACTOR: 3
  KAFKA_MIN_INSYNC_REPLICAS: 2
  KAFKA_CORELOG_HTTP_LISTENER: ":10092"

services:
  broker-1:
    <<: *broker
    environment:
      <<: *settings
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://broker-1:9092,EXTERNAL://localhost:29091
    ports: ["127.0.0.1:29091:9094", "127.0.0.1:30091:10092"]
    volumes: ["data-1:/var/lib/kafka/data"]

  broker-2:
    <<: *broker
    environment:
      <<: *settings
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://broker-2:9092,EXTERNAL://localhost:29092
    ports: ["127.0.0.1:29092:9094", "127.0.0.1:30092:10092"]
    volumes: ["data-2:/var/lib/kafka/data"]

  broker-3:
    <<: *broker
    environment:
      <<: *settings
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://broker-3:9092,EXTERNAL://localhost:29093
    ports: ["127.0.0.1:29093:9094", "127.0.0.1:30093:10092"]
    volumes: ["data-3:/var/lib/kafka/data"]

volumes:
  data-1:
  data-2:
  data-3:
