# Three control-plane nodes and six workers in three zones, two minors behind.
version: 1.32.3
installable: [1.33.4, 1.34.3]
etcd: {1.32.3: 3.5.16, 1.33.4: 3.5.26, 1.34.3: 3.6.5}

timings:
  podStart: 1s
  podStop: 500ms
  host: {stage: 500ms, upgradeKubelet: 1s, reboot: 2s, action: 1s}

nodes:
  - {role: control-plane, count: 3, zones: [a, b, c], cpu: 2, memory: 8Gi}
  - {role: worker, count: 6, zones: [a, b, c], cpu: 4, memory: 16Gi}

workloads:
  - {namespace: shop, name: web, replicas: 6, cpu: 500m, memory: 512Mi, zoneSpread: true, budget: {maxUnavailable: 25%}}
  - {namespace: shop, name: checkout, replicas: 4, cpu: 500m, memory: 1Gi, budget: {minAvailable: 3}}
  - {namespace: shop, name: search, replicas: 2, cpu: 1, memory: 2Gi, antiAffinity: true, budget: {minAvailable: 1}}
  - {namespace: shop, name: db, kind: StatefulSet, replicas: 3, cpu: 1, memory: 4Gi, antiAffinity: true, budget: {maxUnavailable: 1}}
  - {namespace: monitoring, name: log-shipper, kind: DaemonSet, cpu: 100m, memory: 128Mi}
