apiVersion: kubeadm.k8s.io/v1beta4
kind: UpgradeConfiguration
apply:
  patches: {directory: /etc/kubeadm/patches}
  # kubeadm gives its test Job 15 seconds, which an emulated machine may miss. The guest has no CoreDNS.
  ignorePreflightErrors: [CreateJob, CoreDNSUnsupportedPlugins, CoreDNSMigration]
# An emulated API server can take longer than the usual five minutes to restart.
timeouts: {upgradeManifests: 20m, kubernetesAPICall: 5m, etcdAPICall: 5m}
