about: A flag that was added to a static pod by hand stops an upgrade before any cordon.
rig: cluster
steps:
  - on: cp-1
    run: |
      cp /etc/kubernetes/manifests/kube-scheduler.yaml /etc/kubernetes/scheduler.old
      sed '/- kube-scheduler$/a\    - --profiling=false' /etc/kubernetes/scheduler.old >/etc/kubernetes/scheduler.new
      mv /etc/kubernetes/scheduler.new /etc/kubernetes/manifests/kube-scheduler.yaml
  - run: &scheduler >-
      kubectl get pod -n kube-system kube-scheduler-cp-1
      -o jsonpath='{.spec.containers[0].command[1]} {.status.containerStatuses[0].ready}'
    prints: ['^--profiling=false true']
    until: true
  - run: refit upgrade --to 1.33.4 --yes
    exits: 1
    prints: ['kubeadm would drop, from /etc/kubernetes/manifests/kube-scheduler.yaml: --profiling=false\. ']
  - check: {version: 1.32.3, cordons: 0}
  - on: cp-1
    run: mv /etc/kubernetes/scheduler.old /etc/kubernetes/manifests/kube-scheduler.yaml
  - run: *scheduler
    prints: ['^--authentication-kubeconfig\S+ true']
    until: true
