# RabbitMQ, PostgreSQL and two replicas of Backstop, reachable from this machine only.

x-backstop: &backstop
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    BACKSTOP_AMQP_URL: amqp://backstop:${RABBITMQ_PASSWORD:-backstop}@rabbitmq:5672/
    BACKSTOP_DATABASE_URL: postgres://backstop:${POSTGRES_PASSWORD:-backstop}@postgres:5432/backstop?sslmode=disable
  volumes:
    - ./backstop.yaml:/etc/backstop/backstop.yaml:ro
    - /tmp # for "backstop send --file"; a volume, because a tmpfs would use memory
  depends_on:
    rabbitmq: {condition: service_healthy}
    postgres: {condition: service_healthy}
  healthcheck:
    test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:8080/readyz"]
    interval: 5s
    timeout: 5s
    start_period: 60s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 45s
  restart: unless-stopped

services:
  rabbitmq:
    # This is the version that the tests run on.
    image: rabbitmq:4.2.5-management
    # The node's name and its data folder depend on the host name, so the host name must not change.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: backstop
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:-backstop}
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    healthcheck:
      # Do not use rabbitmq-diagnostics: if it runs as root during the first start, it can create an Erlang
      # cookie that the server cannot read.
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/5672"]
      interval: 5s
      timeout: 5s
      start_period: 60s
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: backstop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-backstop}
      POSTGRES_DB: backstop
    ports:
      - 127.0.0.1:5432:5432
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Check over TCP, because the temporary server that initializes a new volume listens only on a Unix
      # socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, backstop]
      interval: 5s
      timeout: 5s
      start_period: 60s
    restart: unless-stopped

  backstop-1:
    <<: *backstop
    ports:
      - 127.0.0.1:8080:8080

  backstop-2:
    <<: *backstop
    ports:
      - 127.0.0.1:8082:8080

volumes:
  rabbitmq:
  postgres:
