about: docker-compose.yaml runs beside a lab of simulated nodes, and takes one through maintain.
rig: compose
steps:
  - run: ssh -F "$GUEST_SSH_CONFIG" guest 'cat >/srv/image.tar' <"$IMAGE_ARCHIVE"
  # The steps of docs/install.md, as a user who is not root.
  - on: w-1
    run: |
      useradd --create-home --groups docker admin
      su - admin -c 'set -e
        cp /srv/docker-compose.yaml .
        image=$(docker load --input /srv/image.tar | sed -n "s/^Loaded image: //p")
        mkdir -m 700 refit-state refit-state/log
        cp /srv/kubeconfig refit-state/kubeconfig
        printf "%s\n" REFIT_IMAGE=$image REFIT_USER=$(id -u):$(id -g) REFIT_LISTEN=10.0.2.15 REFIT_LEASE=20s >.env
        docker compose run --rm credentials
        docker compose up -d'
  - run: mkdir -p "$HOME"; ssh -F "$GUEST_SSH_CONFIG" guest tar -c -C /home/admin/refit-state/credentials operator | tar -x -C "$HOME"
  - run: refit status
    until: true
  - run: kubectl get pods -l app=web -o jsonpath='{.items[0].spec.nodeName}' >"$HOME/node"
  - run: |
      refit maintain "$(cat "$HOME/node")" -- sh -c 'kubectl get node $REFIT_NODE; kubectl get pods --field-selector spec.nodeName=$REFIT_NODE'
    prints: [SchedulingDisabled, No resources found]
  - run: kubectl get nodes
    prints: [Ready]
    lacks: [SchedulingDisabled]
  - check: {log: true}
  # The log outlasts the containers.
  - {on: w-1, run: "su - admin -c 'docker compose down && docker compose up -d'"}
  - run: refit status
    prints: [succeeded]
    until: true
  # The other way for a site with no registry to take the archive.
  - on: w-1
    run: ctr --namespace k8s.io images import /srv/image.tar; ctr --namespace k8s.io images list --quiet
    prints: ['refit:v0.0.0-vm$']
