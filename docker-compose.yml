# A whole deployment on simulated data:
#
#   docker compose up --build --scale worker=2
#   docker compose down --volumes

x-playcast: &playcast
  build: .
  volumes:
    - data:/data
  environment:
    PLAYCAST_KAFKA: kafka:19092
    PLAYCAST_REDIS: redis://redis:6379/0
    PLAYCAST_HTTP_HOST: 0.0.0.0
    PLAYCAST_HTTP_PORT: "8470"
    # The live page's password. Set your own before you send real events.
    PLAYCAST_HTTP_READ_TOKEN: ${PLAYCAST_HTTP_READ_TOKEN:-simulated-players-only}

services:
  kafka:
    image: apache/kafka:4.1.2
    restart: unless-stopped
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server localhost:19092 --list
      interval: 10s
      retries: 12

  redis:
    image: redis:7.4.2
    restart: unless-stopped
    command: redis-server --appendonly yes --maxmemory-policy noeviction --rdbcompression no
    ports:
      - 127.0.0.1:6379:6379
    volumes:
      - redis:/data
    healthcheck:
      test: redis-cli ping | grep PONG
      interval: 2s
      retries: 60

  history:
    <<: *playcast
    command: simulate --players 3000 --days 90 --seed 1 --out history.parquet

  train:
    <<: *playcast
    command: train history.parquet --ltv-horizon 30 --out model
    depends_on:
      history: { condition: service_completed_successfully }

  worker:
    <<: *playcast
    restart: unless-stopped
    command: worker --model model
    ports:
      # Each worker takes one of these.
      - 127.0.0.1:8470-8481:8470
    healthcheck:
      test: python -c "import urllib.request as r; r.urlopen('http://127.0.0.1:8470/health')"
      interval: 5s
      # The first start compiles the kernels.
      start_period: 5m
    depends_on:
      kafka: { condition: service_healthy }
      redis: { condition: service_healthy }
      train: { condition: service_completed_successfully }

  # Other players than the model was trained on.
  traffic:
    <<: *playcast
    command: simulate --players 3000 --days 90 --seed 2 --out traffic.parquet
    depends_on:
      history: { condition: service_completed_successfully }

  feed:
    <<: *playcast
    command: replay traffic.parquet --rate 200
    depends_on:
      traffic: { condition: service_completed_successfully }
      worker: { condition: service_healthy }

volumes:
  data:
  kafka:
  redis:
