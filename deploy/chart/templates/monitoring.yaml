{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: refit
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: refit}
  podMetricsEndpoints:
    - port: http
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: refit
  labels: {{ toJson .Values.monitoring.labels }}
spec: {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
