{{/* The text of the agent's configuration file. */}}
{{- define "refit.agentConfig" -}}
{{- $config := .Values.agent.config | default (dict "driver" "exec") }}
{{- if kindIs "string" $config }}
  {{- if not (contains ":" $config) }}
    {{- fail (printf "agent.config is the text %q, which has no settings: to give a file, use --set-file agent.config=FILE" $config) }}
  {{- end }}
  {{- $config }}
{{- else }}
  {{- include "refit.requireText" (dict "path" "agent.config" "value" $config "text" false) }}
  {{- if and $config.driver (not (has (lower (trim $config.driver)) (list "kubeadm" "k3s" "rke2" "reboot" "exec"))) }}
    {{- fail (printf "agent.config.driver is %q: write kubeadm, k3s, rke2, reboot or exec" $config.driver) }}
  {{- end }}
  {{- toYaml $config }}
{{- end }}
{{- end }}

{{/*
Helm reads 0644 as 420, yes as true and 1.30 as 1.3 before any template runs, so what was typed is lost.
refit.requireText fails on such a value or key wherever the agent expects text: in every list, and under the keys in $textKeys.
*/}}
{{- define "refit.requireText" -}}
{{- $orFile := "or give the whole file with --set-file agent.config=FILE" }}
{{- $textKeys := list "actions" "bindir" "checksums" "datadir" "driver" "env" "expect" "install" }}
{{- $textKeys = concat $textKeys (list "repository" "repositoryfile" "sentinel" "service" "source") }}
{{- if kindIs "map" .value }}
  {{- range $key, $value := .value }}
    {{- if regexMatch `^(true|false|\d+|\d+\.\d)$` $key }}
      {{- fail (printf "%s has the key %s, which YAML may have made of other text: spell it otherwise, %s" $.path $key $orFile) }}
    {{- end }}
    {{- $text := or $.text (has (lower $key) $textKeys) }}
    {{- include "refit.requireText" (dict "path" (print $.path "." $key) "value" $value "text" $text) }}
  {{- end }}
{{- else if kindIs "slice" .value }}
  {{- range $at, $value := .value }}
    {{- include "refit.requireText" (dict "path" (printf "%s[%d]" $.path $at) "value" $value "text" true "item" true) }}
  {{- end }}
{{- else if and .text (not (kindIs "string" .value)) (or .item (not (kindIs "invalid" .value))) }}
  {{- fail (printf "%s must be text, and YAML has read it as %s: put it in quotes, %s" .path (toJson .value) $orFile) }}
{{- end }}
{{- end }}
