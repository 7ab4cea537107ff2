# export ANTIPHON_SERVICE_TOKEN=$(openssl rand -hex 32)
# antiphon keys add me --keys deploy/keys/keys.json
# docker compose -f deploy/compose.yaml up --build --scale lm=2
# Then open http://localhost:8998, and give it that key. ANTIPHON_MODEL names another model.
name: antiphon

x-antiphon: &antiphon
  # No `image`: each service gets its own tag for the same layers, as parallel builds of one collide.
  build: {context: .., dockerfile: deploy/Dockerfile, target: cpu}
  environment: &environment
    ANTIPHON_MODEL: ${ANTIPHON_MODEL:-demo}
    ANTIPHON_CODEC: codec:50051
    ANTIPHON_LM: lm:50052
    ANTIPHON_METRICS_PORT: "9090"
    ANTIPHON_TOKEN: ${ANTIPHON_SERVICE_TOKEN:-}  # without it, the services refuse to start
    HF_TOKEN:
  volumes: ["models:/mnt/models"]
  read_only: true
  tmpfs: ["/tmp:exec"]
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 40s  # the drain's 30 s, and a margin
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9090/readyz')"]
    interval: 10s
    start_period: 30m  # for the first download

services:
  codec:
    <<: *antiphon
    command: [serve, codec]
  lm:
    <<: *antiphon
    command: [serve, lm]
  gateway:
    <<: *antiphon
    build: {context: .., dockerfile: deploy/Dockerfile, target: gateway}
    command: [gateway]
    environment:
      <<: *environment
      ANTIPHON_TOKEN: ""
      ANTIPHON_SERVICE_TOKEN: ${ANTIPHON_SERVICE_TOKEN:-}
      ANTIPHON_KEYS: /mnt/keys/keys.json
    volumes: ["./keys:/mnt/keys:ro"]  # the folder, so that a new file in it is seen
    ports: ["127.0.0.1:8998:8998"]

volumes:
  models:
