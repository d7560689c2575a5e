apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  file: {kubeConfigPath: /run/discovery.conf}
nodeRegistration:
  kubeletExtraArgs:
    - {name: housekeeping-interval, value: 1m}
timeouts: {kubeletHealthCheck: 10m, kubernetesAPICall: 5m}
