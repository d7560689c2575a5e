spec:
  containers:
    - name: etcd
      startupProbe: {failureThreshold: 90}
      livenessProbe: {periodSeconds: 60, timeoutSeconds: 60}
      readinessProbe: {periodSeconds: 5}
