{{- /* lookup finds nothing under `helm template` and `helm lint`, so only a real install is refused. */}}
{{- if and (eq .Release.Namespace "default") (not .Values.allowSharedNamespace) }}
{{- if lookup "v1" "Namespace" "" "default" }}
{{- fail "webhookd never judges its own namespace, so `default` would be exempt. Add `-n webhookd --create-namespace`, or set allowSharedNamespace=true." }}
{{- end }}
{{- end }}

{{- if eq (toString .Values.enabled) "false" }}
{{- fail "enabled=false works only through a parent chart; add `condition: webhookd.enabled` to its dependency on webhookd." }}
{{- end }}

{{- if and .Values.policiesFromParent (not (contains "/charts/" .Template.Name)) }}
{{- fail "policiesFromParent is for a subchart, whose parent then renders the Deployment; remove it." }}
{{- end }}

{{- if eq (int .Values.ports.https) (int .Values.ports.http) }}
{{- fail "ports.https and ports.http are the same; change one." }}
{{- end }}
{{- range $name, $port := .Values.ports }}
{{- if and $.Values.hostNetwork (has (int $port) (list 10248 10249 10250 10255 10256)) }}
{{- fail (printf "ports.%s: with hostNetwork, %d belongs to the kubelet or kube-proxy; choose another, such as 9443." $name (int $port)) }}
{{- end }}
{{- end }}

{{- if ne .Values.strategy.type "RollingUpdate" }}
{{- fail "strategy.type must be RollingUpdate: with every replica down at once, writes fail." }}
{{- end }}
{{- with .Values.terminationGracePeriodSeconds }}
{{- if le (int .) (int $.Values.drainSeconds) }}
{{- fail "terminationGracePeriodSeconds must exceed drainSeconds, or a Pod is killed while it drains; 0 picks a value that fits." }}
{{- end }}
{{- end }}

{{- if and .Values.tls.certManager.enabled (or .Values.tls.existingSecret (not .Values.tls.certManager.issuerRef.name)) }}
{{- fail "tls.certManager needs issuerRef.name, and cannot be used together with tls.existingSecret." }}
{{- end }}
{{- if eq .Values.tls.existingSecret (printf "%s-tls" (include "webhookd.name" .)) }}
{{- fail (printf "tls.existingSecret: webhookd itself writes %s; give yours another name." .Values.tls.existingSecret) }}
{{- end }}
{{- if and .Values.leader.separate (not .Values.webhooks.enabled) }}
{{- fail "leader.separate needs webhooks.enabled; without webhooks, the one Deployment only leads." }}
{{- end }}

{{- $sets := .Values.policySets | default dict }}
{{- if and (dig "tenants" "enabled" false $sets) (not $sets.enabled) }}
{{- fail "policySets.tenants.enabled needs policySets.enabled=true." }}
{{- end }}
{{- if and $sets.enabled (not (and .Values.webhooks.enabled .Values.registration.enabled)) }}
{{- fail "policySets.enabled needs webhooks.enabled and registration.enabled, since the leader writes each set's entries." }}
{{- end }}
