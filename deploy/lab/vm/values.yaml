image: {repository: refit.test/refit, tag: vm, pullPolicy: Never}
agent:
  config:
    driver: kubeadm
    kubeadm:
      install: binaries
      source: /srv/kubernetes
      # kubeadm gives its test Job 15 seconds, which an emulated machine may miss. The guest has no CoreDNS.
      applyArgs: [--patches, /etc/kubeadm/patches, --ignore-preflight-errors, "CreateJob,CoreDNSUnsupportedPlugins,CoreDNSMigration"]
# An emulated machine can stall for longer than the usual lease.
services: {lease: 60s}
