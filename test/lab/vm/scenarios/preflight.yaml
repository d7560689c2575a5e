about: A hand edit, swap, an expired key and a registry's outage each stop an upgrade before any cordon.
rig: workers
steps:
  - run: kubectl delete deployment,pdb web
  # The kubelet tolerates this swap only by a line that kubeadm would drop.
  - on: w-1
    run: |
      cp /var/lib/kubelet/config.yaml /root/config.yaml
      printf '%s\n' 'failSwapOn: false' 'maxPods: 250' >>/var/lib/kubelet/config.yaml
      fallocate --length 16M /swap; chmod 600 /swap; mkswap /swap; swapon /swap
  - run: refit upgrade --to 1.33 --yes
    exits: 1
    prints: ['kubeadm would drop.*failSwapOn: false, maxPods: 250', '/swap is in use']
  - on: w-1
    run: |
      swapoff /swap; cp /root/config.yaml /var/lib/kubelet/config.yaml
      cp /etc/apt/keyrings/kubernetes.asc /root/kubernetes.asc
      sed -i 's,/core:,/expired/core:,' /etc/apt/sources.list.d/kubernetes.list
      /usr/lib/apt/apt-helper download-file http://lab/expired.asc /root/expired.asc
      cp /root/expired.asc /etc/apt/keyrings/kubernetes.asc
  - run: refit upgrade --to 1.33.4 --yes
    exits: 1
    prints: ['key.*expired', 'Release.key.*/etc/apt/keyrings/kubernetes.asc']
  - on: w-1
    run: |
      cp /root/kubernetes.asc /etc/apt/keyrings/kubernetes.asc
      sed -i 's,/expired,,' /etc/apt/sources.list.d/kubernetes.list
      # The lab's kube-proxy is at the target already, so its image would not have to be pulled.
      ctr --namespace k8s.io images list --quiet | grep pause | xargs ctr --namespace k8s.io images remove
      ctr --namespace k8s.io images list --quiet | grep kube-proxy | xargs ctr --namespace k8s.io images remove
  - registry: down
  - run: refit upgrade --to 1.33.4 --yes
    exits: 1
    prints: ['kube-proxy:v1.33.4 cannot be pulled']
  - check: {returned: true, version: 1.32.3, packages: 1.32.3, cordons: 0}
