# What kubeadm init leaves in a cluster for its workers. The lab's control plane is not kubeadm's, so it gets them from here.
apiVersion: v1
kind: ConfigMap
metadata: {name: kubeadm-config, namespace: kube-system}
data:
  ClusterConfiguration: |
    apiVersion: kubeadm.k8s.io/v1beta4
    kind: ClusterConfiguration
    kubernetesVersion: v1.33.4
    imageRepository: lab:5000
    networking: {podSubnet: 10.244.0.0/16, serviceSubnet: 10.96.0.0/16}
    dns: {disabled: true}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kubelet-config, namespace: kube-system}
data:
  kubelet: |
    apiVersion: kubelet.config.k8s.io/v1beta1
    kind: KubeletConfiguration
    authentication:
      anonymous: {enabled: false}
      webhook: {enabled: true}
      x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}
    authorization: {mode: Webhook}
    cgroupDriver: systemd
    clusterDNS: [10.96.0.10]
    clusterDomain: cluster.local
    healthzBindAddress: 127.0.0.1
    healthzPort: 10248
    makeIPTablesUtilChains: false
    rotateCertificates: true
    runtimeRequestTimeout: 10m0s
    staticPodPath: /etc/kubernetes/manifests
---
# The lab has no Node authorizer, so kubelets get their rights from RBAC.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: guests}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node"}
subjects:
  - {kind: Group, name: "system:nodes"}
  - {kind: User, name: joiner}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: guests-join}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:certificates.k8s.io:certificatesigningrequests:nodeclient"}
subjects:
  - {kind: User, name: joiner}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: kube-proxy, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: guests-proxy}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-proxier"}
subjects:
  - {kind: ServiceAccount, name: kube-proxy, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-proxy
  namespace: kube-system
  labels: {k8s-app: kube-proxy}
spec:
  selector:
    matchLabels: {k8s-app: kube-proxy}
  template:
    metadata:
      labels: {k8s-app: kube-proxy}
    spec:
      serviceAccountName: kube-proxy
      priorityClassName: system-node-critical
      hostNetwork: true
      tolerations:
        - operator: Exists
      containers:
        - name: kube-proxy
          image: lab:5000/kube-proxy:v1.33.4
          command: [/usr/local/bin/kube-proxy, --proxy-mode=iptables, --cluster-cidr=10.244.0.0/16]
          env:
            - {name: KUBERNETES_SERVICE_HOST, value: kubernetes}
            - {name: KUBERNETES_SERVICE_PORT, value: "6443"}
          securityContext: {privileged: true}
---
# kubeadm join waits for this. Since it is empty, kubeadm then trusts the kubeconfig that it was given.
apiVersion: v1
kind: ConfigMap
metadata: {name: cluster-info, namespace: kube-public}
