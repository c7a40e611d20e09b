name: notes
services:
  web:
    build: web
    ports: ["8000:8000"]
    depends_on:
      db: {condition: service_healthy}
  db:
    image: postgres:17
    environment:
      POSTGRES_PASSWORD: example
    volumes: ["data:/var/lib/postgresql/data"]
    # Frequent checks could keep the sandbox awake, so they slow down once one has passed.
    healthcheck:
      test: [CMD, pg_isready, --host, localhost]
      start_period: 10m
      start_interval: 2s
      interval: 24h
volumes:
  data:
