# A cluster on one host. docs/deploying.md says how to write the .env file that it needs.
name: agent-reach

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # By default, logs grow until the disk is full.
  logging: {driver: local}

x-reach: &reach
  <<: *confined
  build:
    context: .
    args: [EXTRAS]
  # Collects the processes that adapters start.
  init: true
  # Any other setting, and the variables that manifests name in secret_env.
  env_file: [{path: .env, required: false}]
  environment:
    DATABASE_URL: postgresql://reach:${POSTGRES_PASSWORD:?make one with openssl rand -hex 32}@postgres:5432/reach
    REDIS_URL: redis://:${REDIS_PASSWORD:?make one with openssl rand -hex 32}@redis:6379/0
    REACH_MASTER_KEYS: ${REACH_MASTER_KEYS:?make one with openssl rand -base64 32}
  # Holds the search model, so that it is downloaded once.
  volumes: ["home:/var/lib/reach"]
  tmpfs: [/tmp]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}
  # Longer than the longest call. A write that is cut off ends as `unknown`.
  stop_grace_period: 11m

services:
  web:
    <<: *reach
    command: [serve, --host, 0.0.0.0, --port, "8900", --workers, "${WEB_WORKERS:-2}"]
    ports: ["${WEB_ADDRESS:-127.0.0.1:8900}:8900"]

  worker:
    <<: *reach
    command: [worker]
    # Not left to `--scale`, which the next `up` forgets.
    deploy: {replicas: "${WORKERS:-1}"}
    healthcheck: {test: [CMD, reach-healthcheck, worker], interval: 30s, timeout: 15s, start_period: 120s}

  beat:
    <<: *reach
    command: [beat]
    # It answers nothing and no call depends on it. If it ends, so does its container, which is then restarted.
    healthcheck: {disable: true}

  postgres:
    <<: *confined
    image: postgres:17-bookworm
    user: postgres
    environment:
      POSTGRES_USER: reach
      POSTGRES_DB: reach
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?make one with openssl rand -hex 32}
    volumes: ["database:/var/lib/postgresql/data"]
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    shm_size: 256m
    stop_grace_period: 2m
    # Over TCP, since the image's first start runs a temporary server on the socket alone.
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, reach]
      interval: 5s
      start_period: 60s

  redis:
    <<: *confined
    image: redis:7.2-bookworm
    user: redis
    # It keeps nothing on disk: the database is the truth about every call.
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?make one with openssl rand -hex 32}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?make one with openssl rand -hex 32}
    tmpfs: [/data]
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s

volumes:
  database:
  home:
