apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.168.76.10}
nodeRegistration:
  taints: []
  kubeletExtraArgs:
    - {name: housekeeping-interval, value: 1m}
patches: {directory: /etc/kubeadm/patches}
timeouts:
  controlPlaneComponentHealthCheck: 10m
  kubeletHealthCheck: 10m
  kubernetesAPICall: 5m
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.32.3
imageRepository: lab:5000
encryptionAlgorithm: ECDSA-P256
# The snapshot may stay in the cache for years.
certificateValidityPeriod: 87600h
networking: {podSubnet: 10.244.0.0/16}
dns: {disabled: true}
# Idle, the usual rates would take most of an emulated machine.
etcd:
  local:
    # Only kubeadm init uses this tag: the harness then takes it out of the cluster's configuration.
    imageTag: 3.5.21-0
    extraArgs:
      - {name: heartbeat-interval, value: "500"}
      - {name: election-timeout, value: "2500"}
apiServer:
  certSANs: [127.0.0.1]
controllerManager:
  extraArgs:
    - {name: leader-elect, value: "false"}
    - {name: node-monitor-grace-period, value: 2m}
    - {name: controllers, value: "daemonset,deployment,replicaset,statefulset,job,disruption,garbagecollector,endpointslice,namespace,nodeipam,nodelifecycle,serviceaccount,serviceaccount-token,root-ca-cert-publisher,csrapproving,csrsigning,clusterrole-aggregation"}
scheduler:
  extraArgs:
    - {name: leader-elect, value: "false"}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
makeIPTablesUtilChains: false
runtimeRequestTimeout: 10m
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: iptables
