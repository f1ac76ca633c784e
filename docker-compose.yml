# docker compose up                          serves the demo on http://127.0.0.1:8000
# MODELS=./models REPLICAS=4 docker compose up   serves a repository folder
name: bittrue

x-hardened: &hardened
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  bittrue:
    <<: *hardened
    build:
      context: .
      dockerfile: deploy/Dockerfile
    command: [serve, /models]
    volumes:
      - type: bind
        source: ${MODELS:-./service/bittrue_service/demo}
        target: /models
        read_only: true
        bind:
          create_host_path: false
      - cache:/var/cache/bittrue
    environment:
      BITTRUE_API_KEY: ${BITTRUE_API_KEY:-}
      BITTRUE_MAX_MEMORY: ${BITTRUE_MAX_MEMORY:-}
      BITTRUE_PROCESSES: ${BITTRUE_PROCESSES:-}
      BITTRUE_THREADS: ${BITTRUE_THREADS:-}
    deploy:
      replicas: ${REPLICAS:-2}
    # Longer than the deadline, so that every accepted request can finish.
    stop_grace_period: 70s

  nginx:
    <<: *hardened
    # upstream.conf needs 1.27.3 or newer, to follow replicas as they come and go.
    image: nginx:1.28-alpine
    user: "101:101"
    entrypoint: [nginx, -p, /tmp, -e, stderr, -c, /etc/bittrue/nginx.conf]
    volumes:
      - ./deploy/nginx:/etc/bittrue:ro
    tmpfs:
      - /tmp:size=512m,mode=1777
    ports:
      - "${BIND:-127.0.0.1}:${PORT:-8000}:8080"
    depends_on:
      bittrue:
        condition: service_healthy

volumes:
  # Compiled code, which the replicas share.
  cache:
