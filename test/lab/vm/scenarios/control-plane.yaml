about: The only control-plane node is rebooted, with NATS on it.
rig: cluster
steps:
  - run: refit maintain cp-1 --reboot
  - check: {returned: true, cordons: 1, log: true}
  - {on: cp-1, run: wc -l </var/log/boots, prints: ['^1$']}
