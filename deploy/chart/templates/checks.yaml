{{- /* What values.schema.json cannot say. This template renders nothing. */}}
{{- $secrets := .Values.secrets }}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,38}$" .Release.Name) }}
  {{- fail "the release's name must begin with a letter, hold no dot, and have at most 39 characters" }}
{{- end }}
{{- if not (or $secrets.linkSecret.name $secrets.linkTls.name) }}
  {{- fail "shims must know their routers: set secrets.linkSecret.name or secrets.linkTls.name" }}
{{- end }}
{{- if not (or $secrets.apiKey.name $secrets.tenants.name (has "--allow-unauthenticated" .Values.router.args)) }}
  {{- fail "set secrets.apiKey.name or secrets.tenants.name, or add --allow-unauthenticated to router.args" }}
{{- end }}
{{- if and .Values.responseStore $secrets.responseStore.name }}
  {{- fail "set responseStore or secrets.responseStore.name, not both" }}
{{- end }}
{{- if contains "@" .Values.responseStore }}
  {{- fail "responseStore holds a password: put the URL into a Secret, and set secrets.responseStore.name" }}
{{- end }}
{{- if and .Values.responseStore (not (contains "://" .Values.responseStore)) }}
  {{- fail "responseStore must be a URL such as redis://valkey:6379, since all routers have to share it" }}
{{- end }}
{{- if hasKey (default dict .Values.router.files) "fleet.toml" }}
  {{- fail "router.files cannot hold fleet.toml, which the chart writes from `models`" }}
{{- end }}

{{- $names := dict }}
{{- $servedNames := dict }}
{{- range $model := .Values.models }}
  {{- if hasKey $names .name }}
    {{- fail (printf "two models have the name %s" .name) }}
  {{- end }}
  {{- $_ := set $names .name true }}
  {{- range default (list .name) .servedNames }}
    {{- if hasKey $servedNames . }}
      {{- fail (printf "model %s: the served name %s is already taken by model %s" $model.name . (get $servedNames .)) }}
    {{- end }}
    {{- $_ := set $servedNames . $model.name }}
  {{- end }}
  {{- if not (or (hasKey . "prefill") (hasKey . "worker")) }}
    {{- fail (printf "model %s has no pool: give it `prefill: {}` and `decode: {}`, or `worker: {}`" .name) }}
  {{- end }}
  {{- if and (regexMatch "^[./~]" .model) (not (and (hasPrefix "/weights/" .model) $.Values.weightCache)) }}
    {{- fail (printf "model %s: a folder must be under /weights/, on the volume that weightCache names" .name) }}
  {{- end }}
  {{- if and (hasPrefix "/" .model) .revision }}
    {{- fail (printf "model %s: a revision is for a Hub model, and %s is a folder" .name .model) }}
  {{- end }}
  {{- range keys (pick (default dict .router) "model" "revision" "served-model-name" "prefill" "decode" "worker") }}
    {{- fail (printf "model %s: the chart writes router.%s itself" $model.name .) }}
  {{- end }}
{{- end }}

{{- $stages := dict }}
{{- $pools := include "thinkrelay.pools" . | fromJsonArray }}
{{- range $pools }}
  {{- $_ := set $stages .name (int .pipelineParallel) }}
{{- end }}
{{- range $pools }}
  {{- $pool := printf "model %s, %s" .model.name .role }}
  {{- /* Of the 63 characters that Kubernetes allows, KEDA takes 9, and a group's pods 19. */}}
  {{- $longest := .spansNodes | ternary 44 54 }}
  {{- if gt (len .name) $longest }}
    {{- fail (printf "%s: %s has more than %d characters, so shorten the release's name or the model's" $pool .name $longest) }}
  {{- end }}
  {{- if mod .gpus .nodes }}
    {{- fail (printf "%s: %v nodes cannot share %v GPUs, the product of tensorParallel, pipelineParallel and dataParallel" $pool .nodes .gpus) }}
  {{- end }}
  {{- /* This is what each engine places first, in whole nodes or within one. */}}
  {{- $outermost := eq .model.engine "vllm" | ternary "dataParallel" "pipelineParallel" }}
  {{- if and (mod .nodes (get . $outermost)) (mod (get . $outermost) .nodes) }}
    {{- fail (printf "%s: of nodes and %s, one must be a multiple of the other" $pool $outermost) }}
  {{- end }}
  {{- if and .partner (gt (int .pipelineParallel) 1) }}
    {{- if eq .model.engine "vllm" }}
      {{- fail (printf "%s: vLLM's NixlConnector cannot move KV blocks under pipelineParallel, so use tensorParallel or a worker pool" $pool) }}
    {{- else if and (eq .role "decode") (ne (int .pipelineParallel) (get $stages .partner)) }}
      {{- fail (printf "%s: pipelineParallel must be 1, or the same as prefill's" $pool) }}
    {{- end }}
  {{- end }}
  {{- if .autoscaling.maxReplicas }}
    {{- if not $.Values.scraping.prometheusUrl }}
      {{- fail (printf "%s: autoscaling needs scraping.prometheusUrl" $pool) }}
    {{- end }}
    {{- if or (lt (int .replicas) 1) (lt (int .autoscaling.maxReplicas) (int .replicas)) }}
      {{- fail (printf "%s: with autoscaling, replicas must be from 1 to autoscaling.maxReplicas" $pool) }}
    {{- end }}
  {{- end }}
{{- end }}
