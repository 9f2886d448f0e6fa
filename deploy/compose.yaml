# A coordinator, with MLflow on PostgreSQL and behind a login. See docs/deploying.md.
name: fedpath

services:
  hub:
    build: { context: .., dockerfile: deploy/coordinator.Dockerfile }
    image: fedpath-coordinator
    restart: unless-stopped
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on:
      database: { condition: service_healthy }
    environment:
      PGPASSWORD: ${DATABASE_PASSWORD:?choose one, in deploy/.env}
    networks: [default, store]
    ports:
      - "8443:8443" # the gateway, for sites
      - "5443:5443" # the login in front of MLflow
    volumes:
      - hub:/hub

  # MLflow listens only on the hub's loopback, which this container shares.
  login:
    image: nginx:1.26-alpine
    restart: unless-stopped
    network_mode: service:hub
    depends_on:
      hub: { condition: service_started, restart: true }
    volumes:
      - ./mlflow-login.conf:/etc/nginx/conf.d/default.conf:ro
      - ./secrets/mlflow.pem:/etc/fedpath/mlflow.pem:ro
      - ./secrets/mlflow.key:/etc/fedpath/mlflow.key:ro
      - ./secrets/htpasswd:/etc/fedpath/htpasswd:ro

  database:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: fedpath
      POSTGRES_DB: mlflow
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?choose one, in deploy/.env}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=fedpath, --dbname=mlflow]
      interval: 5s
      retries: 20
    networks: [store]
    volumes:
      - database:/var/lib/postgresql/data

networks:
  store: { internal: true }

volumes:
  hub:
  database:
