# The bot with PostgreSQL. `liger-perf-bot setup` writes liger-perf.env; docs/install.md has the steps.
services:
  bot:
    build: { context: ., target: bot }
    env_file: liger-perf.env
    environment:
      LIGER_PERF_BOT_DATABASE_URL: postgresql://liger_perf@database/liger_perf
      PGPASSWORD: ${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in .env}
      # This image has no torch, so its runners are elsewhere.
      LIGER_PERF_BOT_LAUNCHER: actions
    # For a TLS proxy on this machine.
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["bot:/data"]
    depends_on:
      database: { condition: service_healthy }
    restart: unless-stopped
    stop_grace_period: 1m
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  database:
    image: postgres:15
    environment:
      POSTGRES_USER: liger_perf
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in .env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=liger_perf"]
      interval: 5s
    restart: unless-stopped

volumes:
  bot:
  database:
