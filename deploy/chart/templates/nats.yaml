{{- if not .Values.nats.url }}
{{- $replicas := int (include "refit.natsReplicas" .) }}
{{- $nodes := include "refit.natsNodes" . | splitList "," | compact }}
{{- $onHost := not (empty $nodes) }}
{{- $size := int64 (include "refit.bytes" .Values.nats.size) }}
{{- if and .Values.services.enabled (gt (int64 (include "refit.bytes" .Values.services.keepSize)) (div (mul $size 3) 5)) }}
{{- $message := "services.keepSize is %s, which would fill a store of %s: keep it within 60%% of nats.size" }}
{{- fail (printf $message .Values.services.keepSize .Values.nats.size) }}
{{- end }}
{{- /* helm upgrade --reuse-values from an older chart has no such key. */}}
{{- $hostPort := int (dig "hostPort" 14222 .Values.nats) }}
{{- /* A single replica stays on its node through a reboot, and must start there without the CNI. */}}
{{- $hostNetwork := and (eq $replicas 1) (ne $hostPort 0) }}
{{- $port := ternary $hostPort 4222 $hostNetwork }}
{{- $httpHost := ternary (include "refit.hostHTTP" .) "" $hostNetwork }}
{{- $httpPort := ternary (add1 $hostPort) 8080 $hostNetwork }}
# Records where the log is stored. Like the log, it survives helm uninstall, so that a new install finds the log again.
apiVersion: v1
kind: ConfigMap
metadata:
  name: refit-nats
  labels: {{- include "refit.labels" "nats" | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
data:
  replicas: {{ quote $replicas }}
  nodes: {{ join "," $nodes | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: refit-nats
  labels: {{- include "refit.labels" "nats" | nindent 4 }}
spec:
  selector: {{- include "refit.labels" "nats" | nindent 4 }}
  ports:
    - {name: client, port: 4222, targetPort: {{ $port }}}
{{- if gt $replicas 1 }}
{{- range until $replicas }}
---
# A fixed address for each replica, so that they find each other without DNS.
apiVersion: v1
kind: Service
metadata:
  name: refit-nats-{{ . }}
  labels: {{- include "refit.labels" "nats" | nindent 4 }}
spec:
  publishNotReadyAddresses: true
  selector: {statefulset.kubernetes.io/pod-name: refit-nats-{{ . }}}
  ports:
    - {name: route, port: 6222}
{{- end }}
---
{{ include "refit.pdb" "nats" }}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: refit-nats
  labels: {{- include "refit.labels" "nats" | nindent 4 }}
spec:
  replicas: {{ $replicas }}
  serviceName: refit-nats
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "refit.labels" "nats" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "refit.labels" "nats" | nindent 8 }}
        {{- if eq $replicas 1 }}
        refit.dev/pinned: "true"
        {{- end }}
    spec:
      automountServiceAccountToken: false
      {{- if $hostNetwork }}
      hostNetwork: true
      {{- end }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      {{- include "refit.podBasics" . | nindent 6 }}
      tolerations: {{ toJson (ternary (list (dict "operator" "Exists")) .Values.tolerations (and $onHost (eq $replicas 1))) }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "refit.labels" "nats" | nindent 18 }}
      {{- if $onHost }}
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range $nodes }}
              - matchFields:
                  - {key: metadata.name, operator: In, values: [{{ quote . }}]}
              {{- end }}
      # The kubelet creates a hostPath folder owned by root. This gives it to the user that NATS runs as.
      initContainers:
        - name: own
          {{- include "refit.image" . | nindent 10 }}
          command: [/usr/local/bin/refit-nats, hand-over, /var/lib/refit-nats]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
            seLinuxOptions: {type: spc_t}
          resources: {{ toJson .Values.nats.resources }}
          volumeMounts:
            - {name: store, mountPath: /var/lib/refit-nats}
      {{- else }}
        {{- include "refit.preferControlPlane" . | nindent 8 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "refit.labels" "nats" | nindent 14 }}
      {{- end }}
      containers:
        - name: nats
          {{- include "refit.image" . | nindent 10 }}
          command: [/usr/local/bin/refit-nats]
          args:
            {{- if and $onHost (gt $replicas 1) }}
            - --node=$(NODE)
            - --nodes={{ join "," $nodes }}
            {{- else }}
            - --name=$(POD)
            {{- end }}
            - --host=0.0.0.0
            - --port={{ $port }}
            - --route-port=6222
            - --credentials=/etc/refit-credentials
            - --store=/var/lib/refit-nats
            - --max-store={{ div (mul $size 3) 4 }}
            - --http={{ $httpHost | default (ternary "[$(POD_IP)]" "" $hostNetwork) }}:{{ $httpPort }}
            {{- if gt $replicas 1 }}
            {{- range until $replicas }}
            - --peer={{ include "refit.address" (print "REFIT_NATS_" .) }}
            {{- end }}
            {{- end }}
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          {{- include "refit.restricted" . | nindent 10 }}
            {{- if $onHost }}
            # The kubelet does not relabel a hostPath volume, so SELinux would refuse an ordinary container.
            seLinuxOptions: {type: spc_t}
            {{- end }}
          resources: {{ toJson .Values.nats.resources }}
          ports:
            - {name: client, containerPort: {{ $port }}{{ with $hostPort }}, hostPort: {{ . }}{{ end }}}
            - {name: http, containerPort: {{ $httpPort }}}
          {{- include "refit.probes" $httpHost | nindent 10 }}
          volumeMounts:
            - {name: credentials, mountPath: /etc/refit-credentials, readOnly: true}
            - {name: store, mountPath: /var/lib/refit-nats}
      volumes:
        - name: credentials
          secret: {secretName: refit-server, defaultMode: 0440}
        {{- if $onHost }}
        - name: store
          hostPath: {path: /var/lib/refit-nats, type: DirectoryOrCreate}
        {{- end }}
  {{- if not $onHost }}
  volumeClaimTemplates:
    - metadata: {name: store}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.nats.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.nats.size }}}
  {{- end }}
{{- end }}
