{{- if .Values.agent.readAllPods }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit-agent-pods}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit-agent-pods}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit-agent-pods}
subjects:
  - {kind: ServiceAccount, name: refit-agent, namespace: {{ .Release.Namespace }}}
{{- end }}
{{- if not (include "refit.hasPolicies" .) }}
{{- $drain := list (dict "kind" "ServiceAccount" "name" "refit-drain" "namespace" .Release.Namespace) }}
{{- if .Values.services.patchDeployments }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit-surge}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit-surge}
subjects: {{ toJson $drain }}
{{- else }}
{{- /* The drain service must still be able to undo a surge that is in progress, or was left behind. */}}
{{- range (lookup "apps/v1" "Deployment" "" "").items }}
{{- if dig "metadata" "labels" "refit.dev/surged-by" "" . }}
{{- $metadata := dict "name" (print "refit-surge-" .metadata.uid) "namespace" .metadata.namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $metadata }}
rules:
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ quote .metadata.name }}], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $metadata.name }}}
subjects: {{ toJson $drain }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
