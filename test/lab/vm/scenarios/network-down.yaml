about: A worker comes back from a reboot with neither its CNI nor kube-proxy. Its agent reports, and it stays cordoned until both work.
rig: cluster
values: |
  agent: {config: {actions: {lose-cni: [mv, /etc/cni/net.d/bridge.conflist, /root]}}}
steps:
  # Only a kube-proxy that starts from now on reads this.
  - run: |
      kubectl get configmap -n kube-system kube-proxy -o yaml | sed 's/mode: iptables/mode: broken/' | kubectl replace --validate=false -f -
  - run: refit maintain w-1 --action lose-cni --reboot
    as: reboot
  # Only the agent's report of the reboot's result leads to this phase.
  - run: refit why w-1
    prints: ['w-1 is verifying: waiting for the node to be Ready.*kube-proxy']
    until: true
  - run: kubectl get pods -n refit-system -l refit.dev/part=agent --field-selector spec.nodeName=w-1
    prints: [1/1 +Running]
    until: true
  # containerd notices a file that is written in that folder, but not one that is moved into it.
  - on: w-1
    run: wc -l </var/log/boots; iptables-save; cp /root/bridge.conflist /etc/cni/net.d
    prints: ['^1$']
    lacks: [KUBE-SERVICES]
  - run: refit why w-1
    prints: ['waiting for pod kube-system/kube-proxy-\w+ to be Ready \(.*CrashLoopBackOff']
    until: true
  - run: kubectl get node w-1
    prints: ['\sReady,SchedulingDisabled']
  - run: |
      kubectl get configmap -n kube-system kube-proxy -o yaml | sed 's/mode: broken/mode: iptables/' | kubectl replace --validate=false -f -
      kubectl delete pod -n kube-system -l k8s-app=kube-proxy --field-selector spec.nodeName=w-1
  - await: reboot
  - check: {returned: true, cordons: 1, log: true}
