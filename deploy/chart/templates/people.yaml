{{- range $role, $subjects := dict "operator" .Values.operators "viewer" .Values.viewers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: refit-{{ $role }}, namespace: {{ $.Release.Namespace }}}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [refit-{{ $role }}], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  # Only NATS pods. A port-forward to an agent's pod would reach every port on its node's loopback address.
  - apiGroups: [""]
    resources: [pods/portforward]
    resourceNames: [refit-nats-0, refit-nats-1, refit-nats-2, refit-nats-3, refit-nats-4]
    verbs: [get, create]
{{- if $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: refit-{{ $role }}, namespace: {{ $.Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: refit-{{ $role }}}
subjects: {{ toJson $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ ternary "refit-operator-reads" "refit-viewer" (eq $role "operator") }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ ternary "refit-reader" "refit-viewer" (eq $role "operator") }}}
subjects: {{ toJson $subjects }}
{{- end }}
{{- end }}
---
# The API server writes its creator's name into a CertificateSigningRequest, which is how a user proves that name to Refit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit-identity}
rules:
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [create]}
{{- if .Values.operators }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit-operator-identity}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit-identity}
subjects: {{ toJson .Values.operators }}
{{- end }}
---
# Enough to find the installation and to show the nodes. It excludes Pods and workloads, which can hold secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit-viewer}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [refit], verbs: [get]}
