{{- if .Values.services.enabled }}
{{- $nodes := include "refit.nodes" . | fromJson }}
{{- $replicas := int .Values.services.replicas | default (ternary 1 2 (and $nodes.known (lt (len $nodes.schedulable) 2))) }}
{{- $streamReplicas := include "refit.natsReplicas" . }}
{{- range $part := list "skew" "drain" "orchestrator" }}
{{- with $ }}
{{- $webhook := and (eq $part "orchestrator") .Values.webhook.secret }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: refit-{{ $part }}
  labels: {{- include "refit.labels" $part | nindent 4 }}
spec:
  replicas: {{ $replicas }}
  selector:
    matchLabels: {{- include "refit.labels" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "refit.labels" $part | nindent 8 }}
    spec:
      serviceAccountName: refit-{{ $part }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      {{- include "refit.podBasics" . | nindent 6 }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity:
        {{- include "refit.preferControlPlane" . | nindent 8 }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "refit.labels" $part | nindent 20 }}
      containers:
        - name: {{ $part }}
          {{- include "refit.image" . | nindent 10 }}
          command: [/usr/local/bin/refit-{{ $part }}]
          args:
            {{- include "refit.connectArgs" . | nindent 12 }}
            - --credentials=/etc/refit-credentials
            - --replicas={{ $streamReplicas }}
            - --lease={{ .Values.services.lease }}
            - --http=:8080
            - --log-level={{ .Values.logLevel }}
            {{- if ne $part "drain" }}
            - --namespace={{ .Release.Namespace }}
            {{- end }}
            {{- if eq $part "orchestrator" }}
            - --retention={{ .Values.services.retention }}
            - --keep-rollouts={{ int .Values.services.keepRollouts }}
            - --keep-size={{ .Values.services.keepSize }}
            {{- end }}
            {{- if $webhook }}
            - --webhook-file=/etc/refit-webhook/url
            - {{ print "--cluster-name=" (replace "$" "$$" .Values.webhook.clusterName) | quote }}
            {{- end }}
            {{- if eq $part "skew" }}
            - --policy={{ .Values.services.policy }}
            {{- end }}
          {{- include "refit.restricted" . | nindent 10 }}
          resources: {{ toJson .Values.services.resources }}
          ports:
            - {name: http, containerPort: 8080}
          {{- include "refit.probes" "" | nindent 10 }}
          volumeMounts:
            - {name: credentials, mountPath: /etc/refit-credentials, readOnly: true}
            {{- if $webhook }}
            - {name: webhook, mountPath: /etc/refit-webhook, readOnly: true}
            {{- end }}
      volumes:
        {{- if $webhook }}
        - name: webhook
          secret: {secretName: {{ quote $webhook }}, defaultMode: 0440}
        {{- end }}
        - name: credentials
          secret: {secretName: refit-{{ $part }}, defaultMode: 0440}
---
{{ include "refit.pdb" $part }}
  {{- if semverCompare ">=1.27.0-0" .Capabilities.KubeVersion.Version }}
  # A service keeps no state, so one that has missed a probe need not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
