spec:
  containers:
    - name: kube-scheduler
      startupProbe: {failureThreshold: 90}
      livenessProbe: {periodSeconds: 60, timeoutSeconds: 60}
