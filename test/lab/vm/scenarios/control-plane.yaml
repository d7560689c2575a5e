about: A flag that was added to a static pod by hand stops an upgrade. Then the only control-plane node, which also has NATS, is rebooted.
rig: cluster
steps:
  - on: cp-1
    run: |
      sed '/- kube-scheduler$/a\    - --profiling=false' /etc/kubernetes/manifests/kube-scheduler.yaml >/etc/kubernetes/scheduler.new
      mv /etc/kubernetes/scheduler.new /etc/kubernetes/manifests/kube-scheduler.yaml
  - run: refit upgrade --to 1.33 --yes
    exits: 1
    prints: ['kubeadm would drop, from /etc/kubernetes/manifests/kube-scheduler.yaml: --profiling=false\. ']
  - check: {version: 1.32.3, cordons: 0}
  - run: refit maintain cp-1 --reboot
  - check: {returned: true, cordons: 1, log: true}
  - {on: cp-1, run: wc -l </var/log/boots, prints: ['^1$']}
