about: A worker goes up one minor with dnf, after a first try that is rolled back. Its exclude line stays.
rig: workers
install: dnf
steps:
  - run: kubectl delete deployment,pdb web
  # Kubernetes 1.33 removed this feature gate.
  - on: w-1
    run: echo 'KUBELET_EXTRA_ARGS=--feature-gates=AppArmor=true' >/etc/default/kubelet
  - run: refit upgrade --to 1.33 --yes
    exits: 1
  - run: refit why
    prints: ['unrecognized feature gate: AppArmor']
  - check: {returned: true, version: 1.32.3}
  - on: w-1
    run: echo 'KUBELET_EXTRA_ARGS=' >/etc/default/kubelet
  - run: refit retry w-1 --follow
  - check: {returned: true, version: 1.33.4, packages: 1.33.4, log: true}
  - on: w-1
    run: dnf upgrade -y
    prints: [Nothing to do]
