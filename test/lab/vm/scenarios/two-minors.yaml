about: A whole kubeadm cluster goes up two minors with apt, behind a proxy, while a workload keeps serving.
rig: cluster
values: |
  agent: {config: {env: {HTTP_PROXY: "http://lab:80", HTTPS_PROXY: "http://lab:80"}}}
steps:
  - check: {version: 1.32.3, etcd: 3.5.21, packages: 1.32.3}
  - run: refit upgrade --to 1.34 --continuous --yes
    exits: 3
    prints: ['3\.5\.21', '3\.5\.26']
  # The fix that the plan gives.
  - on: cp-1
    run: |
      sed 's/etcd:3.5.21-0/etcd:3.5.30-0/' /etc/kubernetes/manifests/etcd.yaml >/etc/kubernetes/etcd.new
      mv /etc/kubernetes/etcd.new /etc/kubernetes/manifests/etcd.yaml
  - run: kubectl get pod -n kube-system etcd-cp-1 -o jsonpath='{.status.containerStatuses[0].image} {.status.containerStatuses[0].ready}'
    prints: ['3.5.30-0 true']
    until: true
  - run: refit plan --to 1.34
    until: true
  - run: refit upgrade --to 1.34 --continuous --yes
    prints: [Connected again]
  - check: {returned: true, version: 1.34.3, etcd: 3.6.5, packages: 1.34.3, cordons: 4, served: true, proxied: true, snapshot: 1.34.3, log: true}
  - on: cp-1
    run: cat /etc/kubernetes/manifests/*
    lacks: ['(?i)http_proxy']
  - run: kubectl get daemonset -n kube-system kube-proxy -o yaml
    lacks: ['(?i)http_proxy']
  - on: cp-1
    run: find /var/lib/refit/snapshots -perm /077 -printf '%p is readable by others\n'
    lacks: [readable by others]
