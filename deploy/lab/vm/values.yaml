image: {repository: refit.test/refit, tag: vm, pullPolicy: Never}
agent:
  config:
    driver: kubeadm
    kubeadm:
      install: binaries
      source: /srv/kubernetes
      applyArgs: [--config, /etc/kubeadm/upgrade.yaml]
# An emulated machine can stall for longer than the usual lease.
services: {lease: 60s}
