agent:
  config:
    driver: kubeadm
    kubeadm:
      applyArgs: [--config, /etc/kubeadm/upgrade.yaml]
# An emulated machine can stall for longer than the usual lease.
services: {lease: 60s, replicas: 1}
