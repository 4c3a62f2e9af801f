# Three controllers and three brokers on one machine: docker compose --file deploy/compose/split.yaml up --wait
# The host reaches the brokers at 127.0.0.1:9092, 9094 and 9096, and other services at broker-101:19092 and so on.
# The brokers' consoles are at 127.0.0.1:9644, 9645 and 9646.
name: highwater-split

x-container: &container
  image: highwater
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-settings: &settings ./split.properties:/etc/highwater/node.properties:ro

# The image has no shell, so each node has a container that formats its volume and ends.
x-format: &format
  <<: *container
  command: format --config /etc/highwater/node.properties --ignore-formatted --cluster-id ${CLUSTER_ID:-aGlnaHdhdGVyLXNwbGl0IQ}

# No node waits for another: they start in any order.
x-server: &server
  <<: *container
  command: server --config /etc/highwater/node.properties
  restart: unless-stopped
  stop_grace_period: 330s
  healthcheck:
    test: [CMD, highwater, probe, ready]
    interval: 2s
    start_period: 5m

x-controller: &controller
  HIGHWATER_PROCESS_ROLES: controller
  HIGHWATER_LISTENERS: CONTROLLER://:9093

x-broker: &broker
  HIGHWATER_PROCESS_ROLES: broker
  HIGHWATER_LISTENERS: INTERNAL://:19092,HOST://:9092

services:
  controller-1:
    <<: *server
    environment: &controller-1
      <<: *controller
      HIGHWATER_NODE_ID: 1
    volumes: &controller-1-volumes ["controller-1:/var/lib/highwater", *settings]
    depends_on: {format-1: {condition: service_completed_successfully}}
  format-1: {<<: *format, environment: *controller-1, volumes: *controller-1-volumes}

  controller-2:
    <<: *server
    environment: &controller-2
      <<: *controller
      HIGHWATER_NODE_ID: 2
    volumes: &controller-2-volumes ["controller-2:/var/lib/highwater", *settings]
    depends_on: {format-2: {condition: service_completed_successfully}}
  format-2: {<<: *format, environment: *controller-2, volumes: *controller-2-volumes}

  controller-3:
    <<: *server
    environment: &controller-3
      <<: *controller
      HIGHWATER_NODE_ID: 3
    volumes: &controller-3-volumes ["controller-3:/var/lib/highwater", *settings]
    depends_on: {format-3: {condition: service_completed_successfully}}
  format-3: {<<: *format, environment: *controller-3, volumes: *controller-3-volumes}

  broker-101:
    <<: *server
    environment: &broker-101
      <<: *broker
      HIGHWATER_NODE_ID: 101
      HIGHWATER_ADVERTISED_LISTENERS: INTERNAL://broker-101:19092,HOST://127.0.0.1:9092
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9644:9644"]
    volumes: &broker-101-volumes ["broker-101:/var/lib/highwater", *settings]
    depends_on: {format-101: {condition: service_completed_successfully}}
  format-101: {<<: *format, environment: *broker-101, volumes: *broker-101-volumes}

  broker-102:
    <<: *server
    environment: &broker-102
      <<: *broker
      HIGHWATER_NODE_ID: 102
      HIGHWATER_ADVERTISED_LISTENERS: INTERNAL://broker-102:19092,HOST://127.0.0.1:9094
    ports: ["127.0.0.1:9094:9092", "127.0.0.1:9645:9644"]
    volumes: &broker-102-volumes ["broker-102:/var/lib/highwater", *settings]
    depends_on: {format-102: {condition: service_completed_successfully}}
  format-102: {<<: *format, environment: *broker-102, volumes: *broker-102-volumes}

  broker-103:
    <<: *server
    environment: &broker-103
      <<: *broker
      HIGHWATER_NODE_ID: 103
      HIGHWATER_ADVERTISED_LISTENERS: INTERNAL://broker-103:19092,HOST://127.0.0.1:9096
    ports: ["127.0.0.1:9096:9092", "127.0.0.1:9646:9644"]
    volumes: &broker-103-volumes ["broker-103:/var/lib/highwater", *settings]
    depends_on: {format-103: {condition: service_completed_successfully}}
  format-103: {<<: *format, environment: *broker-103, volumes: *broker-103-volumes}

volumes:
  controller-1:
  controller-2:
  controller-3:
  broker-101:
  broker-102:
  broker-103:
