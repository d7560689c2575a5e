{{/* Converts a size such as 10Gi to bytes. */}}
{{- define "refit.bytes" -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- $number := regexFind `^[0-9.]+` . }}
{{- mulf $number (get $units (trimPrefix $number .)) | int64 }}
{{- end }}

{{/* The nodes on which the last install or upgrade kept the log, separated by commas. The ConfigMap survives helm uninstall. */}}
{{- define "refit.recordedNodes" -}}
{{- lookup "v1" "ConfigMap" .Release.Namespace "refit-nats" | dig "data" "nodes" "" }}
{{- end }}

{{/* The number of NATS replicas. The streams are created with that many, so an upgrade or a reinstall keeps the existing number. */}}
{{- define "refit.natsReplicas" -}}
{{- $running := lookup "apps/v1" "StatefulSet" .Release.Namespace "refit-nats" }}
{{- $asked := int .Values.nats.replicas | default (len (.Values.nats.nodes | default list)) }}
{{- $recorded := lookup "v1" "ConfigMap" .Release.Namespace "refit-nats" | dig "data" "replicas" "" }}
{{- if $running }}
{{- if and $asked (ne $asked (int $running.spec.replicas)) }}
{{- fail "nats.replicas cannot change: save the logs with refit export, uninstall, and install again" }}
{{- end }}
{{- $running.spec.replicas }}
{{- else if $asked }}{{ $asked }}
{{- else if .Values.nats.url }}1
{{- else if $recorded }}{{ $recorded }}
{{- else }}
{{- $nodes := include "refit.nodes" . | fromJson }}
{{- ternary 1 3 (and $nodes.known (lt (len $nodes.schedulable) 3)) }}
{{- end }}
{{- end }}

{{/* The node of each NATS server that keeps the log on its host's disk, in order, separated by commas. Empty if they use volumes. */}}
{{- define "refit.natsNodes" -}}
{{- $replicas := int (include "refit.natsReplicas" .) }}
{{- $running := lookup "apps/v1" "StatefulSet" .Release.Namespace "refit-nats" }}
{{- $nodes := include "refit.nodes" . | fromJson }}
{{- $asked := .Values.nats.nodes | default (ternary (compact (list .Values.nats.node)) list (eq $replicas 1)) }}
{{- $annotated := dig "metadata" "annotations" "refit.dev/node" "" $running }}
{{- $recorded := include "refit.recordedNodes" . | default $annotated | splitList "," | compact }}
{{- $recorded = ternary $recorded list (eq (len $recorded) $replicas) }}
{{- $defaultClass := false }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
  {{- $defaultClass = or $defaultClass (eq (dig "metadata" "annotations" "storageclass.kubernetes.io/is-default-class" "" .) "true") }}
{{- end }}
{{- $volumesByDefault := or (not $nodes.known) (and $defaultClass (gt $replicas 1)) }}
{{- $volumes := or .Values.nats.storageClass (and (not $asked) (not $recorded) $volumesByDefault) }}
{{- if $running }}
  {{- $volumes = $running.spec.volumeClaimTemplates }}
  {{- if and .Values.nats.storageClass (not $volumes) }}
    {{- fail "the running NATS has no volumes, and a StatefulSet cannot gain any: unset nats.storageClass, or see docs/install.md" }}
  {{- end }}
{{- end }}
{{- if and $volumes .Values.nats.nodes }}
  {{- fail "NATS keeps the log on volumes, so nats.nodes does not apply: unset it" }}
{{- end }}
{{- if not $volumes }}
  {{- if and $asked (ne (len $asked) $replicas) }}
    {{- fail (printf "nats.nodes names %d nodes: name one for each of the %d replicas" (len $asked) $replicas) }}
  {{- end }}
  {{- $placed := list }}
  {{- range until $replicas }}
    {{- $placed = append $placed (lookup "v1" "Pod" $.Release.Namespace (print "refit-nats-" .) | dig "spec" "nodeName" "") }}
  {{- end }}
  {{- /* Servers from an older chart have no record, and use emptyDir. Each stays on its node, and copies the log from the others. */}}
  {{- $before := $recorded | default $placed }}
  {{- /* A single server has the only copy, so it stays for as long as its node exists. */}}
  {{- if and (eq $replicas 1) (has (first $before) $nodes.all) }}
    {{- $asked = $before }}
  {{- end }}
  {{- include "refit.chooseNodes" (dict "chart" . "nodes" $nodes "asked" $asked "before" $before "placed" $placed) }}
{{- end }}
{{- end }}

{{/* Gives each server the node that was asked for, or else the one that it had, or else the first that is free. */}}
{{- define "refit.chooseNodes" -}}
{{- $selector := toJson .chart.Values.nodeSelector }}
{{- if and .nodes.known (not .nodes.selected) }}
  {{- fail (printf "no node has the labels %s, so NATS could never start: change nodeSelector" $selector) }}
{{- end }}
{{- $chosen := list }}
{{- range $at, $had := .before }}
  {{- $node := ternary $had "" (has $had $.nodes.all) }}
  {{- with $.asked }}{{ $node = index . $at }}{{ end }}
  {{- if and $node $.nodes.known (not (has $node $.nodes.selected)) }}
    {{- if eq $node $had }}
      {{- $fix := "change nodeSelector or nats.nodes" }}
      {{- fail (printf "NATS keeps the log on %s, which is gone or lacks the labels %s: %s" $node $selector $fix) }}
    {{- end }}
    {{- $value := ternary "nats.nodes has" "nats.node is" (not (empty $.chart.Values.nats.nodes)) }}
    {{- fail (printf "%s %s, and no node of that name matches nodeSelector: name one such as %s" $value $node (first $.nodes.selected)) }}
  {{- end }}
  {{- if and $node (ne $node $had) (has $node $.before) }}
    {{- fail (printf "nats.nodes has %s in another place than before: keep the order %s" $node (join "," $.before)) }}
  {{- end }}
  {{- if and (ne $node $had) (has $had $.placed) (has $had $.nodes.all) }}
    {{- fail (printf "a NATS pod still runs on %s: drain that node before you take it out of nats.nodes" $had) }}
  {{- end }}
  {{- /* A single server tolerates every taint, so it can also use a selected node that is not schedulable. */}}
  {{- range concat $.nodes.schedulable $.nodes.selected }}
    {{- if not (or $node (has . $.before) (has . $chosen)) }}{{ $node = . }}{{ end }}
  {{- end }}
  {{- $chosen = append $chosen (required "too few nodes can run NATS: change nodeSelector or nats.replicas" $node) }}
{{- end }}
{{- join "," $chosen }}
{{- end }}
