about: A worker goes up one minor with plain binaries from a folder.
rig: workers
values: |
  agent: {config: {kubeadm: {install: binaries, source: /srv/kubernetes}}}
steps:
  - run: kubectl delete deployment,pdb web
  - on: w-1
    run: |
      mkdir -p /srv/kubernetes/v1.33.4/bin/linux/amd64; cd /srv/kubernetes/v1.33.4/bin/linux/amd64
      for name in kubeadm kubelet kubectl; do
        /usr/lib/apt/apt-helper download-file http://lab/core:/stable:/v1.33/deb/amd64/${name}_1.33.4-1.1_amd64.deb /root/$name.deb
        dpkg-deb --fsys-tarfile /root/$name.deb | tar -x --strip-components 3 ./usr/bin/$name
        sha256sum $name >$name.sha256
      done
  - run: refit upgrade --to 1.33 --yes
  - check: {returned: true, version: 1.33.4, cordons: 1, log: true}
