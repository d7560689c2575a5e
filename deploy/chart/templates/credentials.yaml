{{- if and .Values.credentials.create .Values.nats.url }}
{{- fail "an existing NATS has to know the credentials: make them with refit-nats init, and set credentials.create=false" }}
{{- end }}
{{- if .Values.credentials.create }}
{{- /* A Job creates the Secrets, so that the chart renders the same each time. Helm removes the Job and its RBAC afterwards. */ -}}
apiVersion: v1
kind: ServiceAccount
{{ include "refit.hook" 0 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "refit.hook" 0 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, update]
    resourceNames:
      {{- range splitList " " "keyring server skew drain orchestrator services agent operator viewer" }}
      - refit-{{ . }}
      {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "refit.hook" 1 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: refit-credentials}
subjects:
  - {kind: ServiceAccount, name: refit-credentials, namespace: {{ .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
{{ include "refit.hook" 2 }}
spec:
  template:
    metadata:
      labels: {{- include "refit.labels" "credentials" | nindent 8 }}
    spec:
      serviceAccountName: refit-credentials
      restartPolicy: Never
      {{- include "refit.podBasics" . | nindent 6 }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity:
        {{- include "refit.preferControlPlane" . | nindent 8 }}
      containers:
        - name: credentials
          {{- include "refit.image" . | nindent 10 }}
          command: [/usr/local/bin/refit-nats]
          args: [secrets, --namespace={{ .Release.Namespace }}, --generation={{ int .Values.credentials.generation | default 1 }}]
          {{- include "refit.restricted" . | nindent 10 }}
          resources: {{ toJson .Values.services.resources }}
{{- end }}

{{- /* The metadata of a hook. The argument is its weight, which sets the order of creation. */}}
{{- define "refit.hook" -}}
metadata:
  name: refit-credentials
  labels: {{- include "refit.labels" "credentials" | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: {{ quote . }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
