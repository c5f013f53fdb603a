# Set KITHREC_TOKEN and POSTGRES_PASSWORD, which have no defaults, then run `docker compose up`.
name: kithrec

x-kithrec: &kithrec
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-store: &store
  PGHOST: database
  PGUSER: kithrec
  PGDATABASE: kithrec
  PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD to a random value}

services:
  database:
    image: postgres:18
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: kithrec
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD to a random value}
    volumes: ["store:/var/lib/postgresql"]
    healthcheck:
      # Over TCP, since the temporary server of the first start listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, kithrec]
      interval: 5s
      start_period: 1m

  trainer:
    <<: *kithrec
    command: [train, model.kith, --store, "postgresql://", --create-store]
    environment: *store
    volumes: ["model:/opt/kithrec/data"]
    depends_on:
      database: { condition: service_healthy }
    healthcheck:
      test: [CMD, test, -f, model.kith]
      interval: 5s
      start_period: 1h # Rebuilding a missing model file takes a full fit.

  server:
    <<: *kithrec
    command: [serve, model.kith, --store, "postgresql://", --no-train]
    environment:
      <<: *store
      KITHREC_TOKEN: ${KITHREC_TOKEN:?Set KITHREC_TOKEN to 16 or more random characters}
      KITHREC_SERVE_HOST: 0.0.0.0
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["model:/opt/kithrec/data"]
    depends_on:
      trainer: { condition: service_healthy }
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import os, urllib.request;
          urllib.request.urlopen(f"http://127.0.0.1:{os.getenv('KITHREC_SERVE_PORT', 8000)}/v1/ready")
      interval: 10s
      start_period: 5m

volumes:
  store:
  model:
