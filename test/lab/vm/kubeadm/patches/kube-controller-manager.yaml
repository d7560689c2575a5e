spec:
  containers:
    - name: kube-controller-manager
      startupProbe: {failureThreshold: 90}
      livenessProbe: {periodSeconds: 60, timeoutSeconds: 60}
