# Runs NATS and the three services outside the cluster. docs/install.md has the steps.
name: refit

x-refit: &refit
  image: ${REFIT_IMAGE:?set it to the image from make image, such as registry.example.com/refit:v1.2.3}
  # Your own user and group ids, so that the containers can read the kubeconfig, and you own the files that they write.
  user: ${REFIT_USER:-1000:1000}
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

# Docker would create a missing source as a folder owned by root, which no container here could use.
x-bind: &bind {type: bind, bind: {create_host_path: false}}

x-service: &service
  <<: *refit
  restart: unless-stopped
  depends_on: [nats]
  command: [--nats=nats://nats:4222, --credentials=/credentials, --kubeconfig=/kubeconfig, "--lease=${REFIT_LEASE:-3s}"]

x-kubeconfig: &kubeconfig {<<: *bind, source: ./refit-state/kubeconfig, target: /kubeconfig, read_only: true}

services:
  # Run this once before the first "up", which mounts the folders that it creates. Each "up" runs it again, and keeps existing ones.
  credentials:
    <<: *refit
    command: [/usr/local/bin/refit-nats, init, /state/credentials]
    network_mode: none
    volumes:
      - {<<: *bind, source: ./refit-state, target: /state}

  nats:
    <<: *refit
    restart: unless-stopped
    depends_on:
      credentials: {condition: service_completed_successfully}
    command: [/usr/local/bin/refit-nats, --host=0.0.0.0, --credentials=/credentials, --store=/log]
    # The agents need an address that their nodes can reach.
    ports: ["${REFIT_LISTEN:-127.0.0.1}:4222:4222"]
    # NATS is exposed to the network, so it gets neither the kubeconfig nor another role's keys.
    volumes:
      - {<<: *bind, source: ./refit-state/credentials/server, target: /credentials, read_only: true}
      - {<<: *bind, source: ./refit-state/log, target: /log}

  skew:
    <<: *service
    entrypoint: [/usr/local/bin/refit-skew]
    volumes:
      - {<<: *bind, source: ./refit-state/credentials/skew, target: /credentials, read_only: true}
      - *kubeconfig
  drain:
    <<: *service
    entrypoint: [/usr/local/bin/refit-drain]
    volumes:
      - {<<: *bind, source: ./refit-state/credentials/drain, target: /credentials, read_only: true}
      - *kubeconfig
  orchestrator:
    <<: *service
    entrypoint: [/usr/local/bin/refit-orchestrator]
    volumes:
      - {<<: *bind, source: ./refit-state/credentials/orchestrator, target: /credentials, read_only: true}
      - *kubeconfig
