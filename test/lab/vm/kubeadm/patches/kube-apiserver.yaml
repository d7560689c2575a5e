spec:
  containers:
    - name: kube-apiserver
      startupProbe: {failureThreshold: 90}
      livenessProbe: {periodSeconds: 60, timeoutSeconds: 60}
      readinessProbe: {periodSeconds: 5}
