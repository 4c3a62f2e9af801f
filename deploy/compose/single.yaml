# One node to develop against: docker compose --file deploy/compose/single.yaml up --wait
# The host reaches it at 127.0.0.1:9092, and other services at highwater:19092. The console is at 127.0.0.1:9644.
name: highwater-single

x-container: &container
  image: highwater
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - data:/var/lib/highwater
    - ./single.properties:/etc/highwater/node.properties:ro

services:
  format:
    <<: *container
    command: format --config /etc/highwater/node.properties --ignore-formatted --cluster-id ${CLUSTER_ID:-aGlnaHdhdGVyLXNpbmdsZQ}

  highwater:
    <<: *container
    command: server --config /etc/highwater/node.properties
    depends_on: {format: {condition: service_completed_successfully}}
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9644:9644"]
    restart: unless-stopped
    stop_grace_period: 330s
    healthcheck:
      test: [CMD, highwater, probe, ready]
      interval: 2s
      start_period: 5m

volumes:
  data:
