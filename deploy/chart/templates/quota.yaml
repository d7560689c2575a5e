{{- $classes := list "system-node-critical" }}
{{- if eq .Values.priorityClassName "system-cluster-critical" }}
{{- $classes = append $classes .Values.priorityClassName }}
{{- end -}}
# GKE admits a pod of a system priority class outside kube-system only if a quota names that class. This one sets no limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: refit-critical-pods
  labels: {app.kubernetes.io/name: refit}
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ toJson $classes }}}
