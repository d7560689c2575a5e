about: One worker meets a held lock, a new kubelet that cannot start, and power cuts in mid-install and in mid-reboot.
rig: workers
values: |
  agent: {config: {actions: {take-lock: [systemd-run, --unit, holder, --service-type, notify, /usr/local/bin/unattended-upgrade]}}}
steps:
  - run: kubectl delete deployment,pdb web
  - on: w-1
    run: |
      printf '%s\n' '#!/usr/bin/python3' 'import fcntl, os, socket, time' 'lock = open("/var/lib/dpkg/lock-frontend", "w")' \
        'fcntl.lockf(lock, fcntl.LOCK_EX)' 'socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"READY=1", os.environ["NOTIFY_SOCKET"])' \
        'time.sleep(86400)' >/usr/local/bin/unattended-upgrade
      # Kubernetes 1.33 removed this feature gate.
      echo 'KUBELET_EXTRA_ARGS=--feature-gates=AppArmor=true' >/etc/default/kubelet
      chmod +x /usr/local/bin/unattended-upgrade
      systemd-run --unit holder --service-type notify /usr/local/bin/unattended-upgrade
  # The lock is held at first before any cordon, and then again once the node is cordoned.
  - run: refit upgrade --to 1.33 --yes --before-drain take-lock
    as: upgrade
  - run: refit why
    prints: ['Staging.*waiting for unattended-upgrade \(process \d+\) to release']
    until: true
  - check: {cordons: 0}
  - {on: w-1, run: systemctl stop holder}
  - run: refit why
    prints: ['w-1 is working: waiting for unattended-upgrade']
    until: true
  - run: refit status
    prints: [waiting for unattended-upgrade]
  - {on: w-1, run: systemctl stop holder}

  # The new kubelet exits, and is rolled back.
  - await: upgrade
    exits: 1
  - run: refit why
    prints: ['unrecognized feature gate: AppArmor']
  - check: {returned: true, version: 1.32.3}
  - on: w-1
    run: |
      echo 'KUBELET_EXTRA_ARGS=' >/etc/default/kubelet
      sed -i /sleep/d /usr/local/bin/unattended-upgrade
      sync

  - run: refit retry w-1 --follow
    as: upgrade
  # Stopping dpkg keeps it in mid-install until the power goes. Nothing is synced.
  - on: w-1
    run: until test -e /usr/bin/kubelet.dpkg-new; do sleep 0.2; done; pkill -STOP -x dpkg
  - {on: w-1, power: cut}
  - {on: w-1, power: restore}
  - on: w-1
    run: dpkg-query --show --showformat '${Status}' kubelet
    lacks: [hold ok installed]
  - await: upgrade
    prints: [the host lost power]
  - check: {returned: true, version: 1.33.4, packages: 1.33.4, log: true}

  - run: refit maintain w-1 --reboot
    as: reboot
  # A unit that is slow to stop keeps the host in its shutdown until the power goes.
  - on: w-1
    run: |
      systemd-run --unit slow-to-stop -p After=ssh.service -p TimeoutStopSec=10min -p 'ExecStop=/bin/sleep 600' sleep infinity
      until systemctl is-system-running | grep -q stopping; do sleep 1; done
  - {on: w-1, power: cut}
  - {on: w-1, power: restore}
  - await: reboot
  - check: {returned: true, version: 1.33.4, log: true}
  - on: w-1
    run: wc -l </var/log/boots
    prints: ['^2$']
