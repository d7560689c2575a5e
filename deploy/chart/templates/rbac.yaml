{{- /* The lab renders this file with text/template, so it uses nothing of Helm's but the namespace and refit.hasPolicies. */ -}}
apiVersion: v1
kind: ServiceAccount
metadata: {name: refit-agent, namespace: {{ .Release.Namespace }}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: refit-skew, namespace: {{ .Release.Namespace }}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: refit-drain, namespace: {{ .Release.Namespace }}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: refit-orchestrator, namespace: {{ .Release.Namespace }}}
---
# For reporting a node's status. RBAC cannot restrict a list of Pods to one node, so an agent reads those with its kubelet's credentials.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit-reporter}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  # The API servers' own addresses, for when the kubernetes Service does not work.
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit-reporter}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit-reporter}
subjects:
  - {kind: ServiceAccount, name: refit-agent, namespace: {{ .Release.Namespace }}}
  - {kind: ServiceAccount, name: refit-skew, namespace: {{ .Release.Namespace }}}
---
# The addresses of the NATS pods, for when their Service does not work.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: refit-agent, namespace: {{ .Release.Namespace }}}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: refit-agent, namespace: {{ .Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: refit-agent}
subjects:
  - {kind: ServiceAccount, name: refit-agent, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: refit-heartbeats, namespace: kube-node-lease}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: refit-heartbeats, namespace: kube-node-lease}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: refit-heartbeats}
subjects:
  - {kind: ServiceAccount, name: refit-agent, namespace: {{ .Release.Namespace }}}
  - {kind: ServiceAccount, name: refit-skew, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit-skew}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  # A user proves their name with a CertificateSigningRequest that nobody signs. The skew service reads and removes it.
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [get, delete]}
  - {apiGroups: [machineconfiguration.openshift.io], resources: [machineconfigpools], verbs: [list]}
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit-skew}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit-skew}
subjects:
  - {kind: ServiceAccount, name: refit-skew, namespace: {{ .Release.Namespace }}}
---
# The objects that decide whether a pod can be evicted, and where it can be scheduled. check, plan and why need nothing more.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit-reader}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [daemonsets, deployments, statefulsets], verbs: [list, watch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
  # To find the webhooks that listen for evictions, and the Jobs that failed because of a drain.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list, watch]
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [refit], verbs: [get]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [get]}
  - {apiGroups: [machineconfiguration.openshift.io], resources: [machineconfigpools], verbs: [list]}
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit-reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit-reader}
subjects:
  - {kind: ServiceAccount, name: refit-drain, namespace: {{ .Release.Namespace }}}
  - {kind: ServiceAccount, name: refit-orchestrator, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit-drain}
rules:
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # For refit force and --disable-eviction.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit-drain}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit-drain}
subjects:
  - {kind: ServiceAccount, name: refit-drain, namespace: {{ .Release.Namespace }}}
---
# For --surge, which writes the replica count and its labels in one patch. The scale subresource cannot set labels.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit-surge}
rules:
  - {apiGroups: [apps], resources: [deployments], verbs: [patch]}
{{- if include "refit.hasPolicies" . }}
---
# Bound only if the admission policy refit-surge restricts it. Unrestricted, patching Deployments amounts to root on the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit-surge}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit-surge}
subjects:
  - {kind: ServiceAccount, name: refit-drain, namespace: {{ .Release.Namespace }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: refit-orchestrator}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: refit-orchestrator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: refit-orchestrator}
subjects:
  - {kind: ServiceAccount, name: refit-orchestrator, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: refit-lock, namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [refit], verbs: [update]}
  # The ConfigMap of paused pools. Server-side apply creates it by name, so resourceNames also restricts create.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [refit-pools], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: refit-lock, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: refit-lock}
subjects:
  - {kind: ServiceAccount, name: refit-orchestrator, namespace: {{ .Release.Namespace }}}
---
# Kubernetes keeps the Events of Nodes in the namespace default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: refit-events, namespace: default}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: refit-events, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: refit-events}
subjects:
  - {kind: ServiceAccount, name: refit-drain, namespace: {{ .Release.Namespace }}}
  - {kind: ServiceAccount, name: refit-orchestrator, namespace: {{ .Release.Namespace }}}
