{{/* Object names do not include the release's name, because a cluster has only one Refit. */}}

{{- define "refit.labels" -}}
app.kubernetes.io/name: refit
refit.dev/part: {{ . }}
{{- end }}

{{- define "refit.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Not empty if the cluster has ValidatingAdmissionPolicy. */}}
{{- define "refit.hasPolicies" -}}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}true{{ end }}
{{- end }}

{{/* A Service's address, from the environment variables that the kubelet gives each pod, so that reaching NATS needs no DNS. */}}
{{- define "refit.address" -}}
{{- $ipv6 := lookup "v1" "Service" "default" "kubernetes" | dig "spec" "clusterIP" "" | contains ":" }}
{{- printf (ternary "[%s]" "%s" $ipv6) (printf "$(%s_SERVICE_HOST)" .) }}:$({{ . }}_SERVICE_PORT)
{{- end }}

{{/* The flags with the addresses of NATS and of the API servers. */}}
{{- define "refit.connectArgs" -}}
{{- if .Values.nats.url -}}
- {{ print "--nats=" .Values.nats.url | quote }}
{{- else -}}
- --nats=nats://{{ include "refit.address" "REFIT_NATS" }}
- --nats-namespace={{ .Release.Namespace }}
{{- end }}
{{- $slice := lookup "discovery.k8s.io/v1" "EndpointSlice" "default" "kubernetes" }}
{{- range $endpoint := $slice.endpoints }}
{{- range $port := $slice.ports }}
{{- $ip := first $endpoint.addresses }}
- --api-endpoint={{ printf (ternary "[%s]" "%s" (contains ":" $ip)) $ip }}:{{ $port.port }}
{{- end }}
{{- end }}
{{- end }}

{{/* The address for a hostNetwork pod's probes and metrics: loopback, or empty (the pod's own) if they are to be scraped. */}}
{{- define "refit.hostHTTP" -}}
{{- if not (or .Values.monitoring.enabled .Values.monitoring.onNodeAddress) }}127.0.0.1{{ end }}
{{- end }}

{{/* The probes. The argument is the host to probe, or "" for the pod's address. */}}
{{- define "refit.probes" -}}
readinessProbe:
  httpGet: {path: /readyz, port: http{{ with . }}, host: {{ . }}{{ end }}}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 1
livenessProbe:
  httpGet: {path: /healthz, port: http{{ with . }}, host: {{ . }}{{ end }}}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
{{- end }}

{{- define "refit.restricted" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The pod settings of everything except the agent. */}}
{{- define "refit.podBasics" -}}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* A node can read the credentials of the pods that it runs, so prefer control-plane nodes, which are already trusted. */}}
{{- define "refit.preferControlPlane" -}}
nodeAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      preference:
        matchExpressions:
          - {key: node-role.kubernetes.io/control-plane, operator: Exists}
{{- end }}

{{- define "refit.pdb" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: refit-{{ . }}
  labels: {{- include "refit.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "refit.labels" . | nindent 6 }}
{{- end }}
