{{/*
The names of the cluster's nodes, as JSON, with control-plane nodes first:
  all:         every node
  selected:    those that match nodeSelector
  schedulable: the selected nodes that are not cordoned, and whose taints Refit's pods tolerate
  known:       false if the chart is rendered without a cluster, as by helm template
*/}}
{{- define "refit.nodes" -}}
{{- /* Cache the result: several templates need it, and listing a large cluster's nodes is slow. */}}
{{- if not (hasKey . "refitNodes") }}{{ $_ := set . "refitNodes" (include "refit.listNodes" .) }}{{ end }}
{{- .refitNodes }}
{{- end }}

{{- define "refit.listNodes" -}}
{{- $controlPlane := list }}
{{- $workers := list }}
{{- range (lookup "v1" "Node" "" "").items }}
  {{- if hasKey (.metadata.labels | default dict) "node-role.kubernetes.io/control-plane" }}
    {{- $controlPlane = append $controlPlane . }}
  {{- else }}
    {{- $workers = append $workers . }}
  {{- end }}
{{- end }}
{{- $all := list }}
{{- $selected := list }}
{{- $schedulable := list }}
{{- range $node := concat $controlPlane $workers }}
  {{- $all = append $all $node.metadata.name }}
  {{- $matches := true }}
  {{- $labels := $node.metadata.labels | default dict }}
  {{- range $key, $value := $.Values.nodeSelector }}
    {{- $matches = and $matches (hasKey $labels $key) (eq (get $labels $key) (toString $value)) }}
  {{- end }}
  {{- if $matches }}
    {{- $selected = append $selected $node.metadata.name }}
    {{- $allowed := not (dig "spec" "unschedulable" false $node) }}
    {{- range dig "spec" "taints" list $node }}
      {{- $allowed = and $allowed (include "refit.tolerates" (list $.Values.tolerations .) | eq "true") }}
    {{- end }}
    {{- if $allowed }}
      {{- $schedulable = append $schedulable $node.metadata.name }}
    {{- end }}
  {{- end }}
{{- end }}
{{- dict "known" (not (empty $all)) "all" $all "selected" $selected "schedulable" $schedulable | toJson }}
{{- end }}

{{/* Takes a list of tolerations and a taint, and says whether a pod with them can be scheduled despite the taint. */}}
{{- define "refit.tolerates" -}}
{{- $taint := last . }}
{{- $tolerated := eq $taint.effect "PreferNoSchedule" }}
{{- range first . }}
  {{- $key := eq (.key | default $taint.key) $taint.key }}
  {{- $effect := eq (.effect | default $taint.effect) $taint.effect }}
  {{- $value := or (eq (.operator | default "") "Exists") (eq (.value | default "" | toString) ($taint.value | default "")) }}
  {{- $tolerated = or $tolerated (and $key $effect $value) }}
{{- end }}
{{- $tolerated }}
{{- end }}
