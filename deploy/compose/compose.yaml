# aplomb with PostgreSQL, Prometheus and Grafana. docs/deploying.md shows how to make the .env that it needs.
name: aplomb

services:
  aplomb:
    build: ../..
    restart: unless-stopped
    depends_on:
      postgres: { condition: service_healthy }
    environment:
      APLOMB_DATABASE_URL: postgres://aplomb:${POSTGRES_PASSWORD:?set it in .env}@postgres/aplomb
      APLOMB_ENCRYPTION_KEY: ${APLOMB_ENCRYPTION_KEY:?set it in .env}
      APLOMB_ADMIN_TOKEN: ${APLOMB_ADMIN_TOKEN:?set it in .env}
      # For `docker compose exec aplomb aplomb status`.
      APLOMB_TOKEN: ${APLOMB_ADMIN_TOKEN:?set it in .env}
    # Providers' credentials, and whatever the settings name as `{ env = … }`.
    env_file:
      - { path: aplomb.env, required: false }
    ports: ["127.0.0.1:7373:7373"]
    networks: [default, database]
    volumes:
      # The folder, since a mounted file would stay as it was when an editor replaces it.
      - ./settings:/etc/aplomb:ro
      - aplomb:/var/lib/aplomb
    # Provisioners run scripts from there.
    tmpfs: ["/tmp:exec,mode=1777"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Above the longest `operation_timeout`, so that provider calls can finish.
    stop_grace_period: 2h1m
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7373/readyz"]
      interval: 10s
      start_period: 1m

  postgres:
    image: docker.io/library/postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: aplomb
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, on which the server that runs during the first set-up does not listen.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=aplomb]
      interval: 5s
      start_period: 1m

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../helm/aplomb/files/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    image: docker.io/grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/aplomb.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/aplomb.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/aplomb.yml:ro
      - ../grafana:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

networks:
  database: { internal: true }

volumes:
  aplomb:
  postgres:
  prometheus:
  grafana:
