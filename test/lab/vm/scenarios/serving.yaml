about: A workload under a PodDisruptionBudget keeps serving while two workers are upgraded with apt. Then both ask for a reboot, and get one each in turn.
rig: workers
workers: 2
steps:
  - {on: w-1, run: touch /run/reboot-required}
  - {on: w-2, run: touch /run/reboot-required}
  - check: {version: 1.32.3, packages: 1.32.3}
  - run: refit upgrade --to 1.33 --yes
  - check: {returned: true, version: 1.33.4, packages: 1.33.4, cordons: 2, served: true, log: true}

  - run: refit maintain --reboot --pending
  - check: {returned: true, cordons: 4, log: true}
  - run: refit maintain --reboot --pending
  - check: {cordons: 4}
  - {on: w-1, run: wc -l </var/log/boots, prints: ['^1$']}
  - {on: w-2, run: wc -l </var/log/boots, prints: ['^1$']}
