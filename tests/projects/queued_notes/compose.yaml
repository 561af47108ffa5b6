# The notes app as people write Compose files. Each fixed name and port here would break a second copy.
x-code: &code
  build: .
  working_dir: /app
  env_file: app.env
  environment:
    DATABASE_URL: postgres://writer:ink@postgres:5432/notebook

services:
  web:
    <<: *code
    container_name: NAME-web
    command: python app.py
    tty: true
    ports: ["8000:8000"]
    depends_on:
      migrate: {condition: service_completed_successfully}
      queue: {condition: service_healthy}
    deploy:
      resources:
        limits: {memory: 200M, cpus: "0.75"}

  migrate:
    <<: *code
    command: python manage.py migrate
    depends_on:
      postgres: {condition: service_healthy}

  worker:
    <<: *code
    command: python worker.py
    profiles: [jobs]
    depends_on:
      migrate: {condition: service_completed_successfully}
      queue: {condition: service_healthy}

  postgres:
    image: postgres:17
    container_name: NAME-postgres
    restart: always
    environment: {POSTGRES_USER: writer, POSTGRES_PASSWORD: ink, POSTGRES_DB: notebook}
    ports: ["5432:5432"]
    mem_limit: 400m
    volumes:
      - pgdata:/var/lib/postgresql/data
      - ./initdb:/docker-entrypoint-initdb.d:ro
    healthcheck:
      test: [CMD-SHELL, "pg_isready -h 127.0.0.1 -U $$POSTGRES_USER"]
      interval: 500ms
      retries: 200

  queue:
    image: redis:8
    container_name: NAME-queue
    command: redis-server --appendonly yes
    ports: ["6379:6379"]
    volumes: ["jobs:/data"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 500ms
      retries: 200

  debugger:
    image: an-image-that-is-nowhere
    profiles: [debug]

volumes:
  pgdata:
  jobs: {name: NAME-jobs}
