{{/*
For a parent chart, whose files a subchart cannot read. Takes the subchart and the files, and renders the Deployments.
docs/guides/installing.md has an example.
*/}}
{{- define "webhookd.withPolicies" -}}
{{- $chart := index . 0 -}}
{{- if not $chart.Values.policiesFromParent }}
{{- fail "webhookd.withPolicies renders the Deployment in the subchart's place; set the subchart's value policiesFromParent=true." }}
{{- end }}
{{- if not (index . 1) }}
{{- fail "webhookd.withPolicies was given no file; check the pattern, and the parent's .helmignore." }}
{{- end }}
{{- $policies := deepCopy ($chart.Values.policies | default dict) }}
{{- range $path, $bytes := index . 1 }}
{{- if hasKey $policies (base $path) }}
{{- fail (printf "webhookd.withPolicies: two policy files are named %s; rename one." (base $path)) }}
{{- end }}
{{- $_ := set $policies (base $path) (toString $bytes) }}
{{- end }}
{{- $values := set (deepCopy $chart.Values) "policies" $policies }}
{{- include "webhookd.deployments" (dict "Values" $values "Release" $chart.Release "Chart" $chart.Chart) }}
{{- end -}}

{{- define "webhookd.checkPolicies" -}}
{{- $size := 0 }}
{{- range $file, $text := .Values.policies }}
{{- if not (regexMatch "^[A-Za-z0-9_][A-Za-z0-9_.-]*\\.(py|yaml|yml)$" $file) }}
{{- fail (printf "policies: %q is not the name of a .py or .yaml file. On the command line, escape the dot: --set-file 'policies.team\\.py=team.py'." $file) }}
{{- end }}
{{- if and (hasSuffix ".py" $file) (not (kindIs "string" $text)) }}
{{- fail (printf "policies: %s must be text; start it with `|`." $file) }}
{{- end }}
{{- $size = add $size (len (ternary $text (toYaml $text) (kindIs "string" $text))) }}
{{- end }}
{{- if gt (int $size) 204800 }}
{{- fail "policies: more than 200 KiB do not fit in a Pod's annotations. Put them in the image, under /policies." }}
{{- end }}
{{- end -}}

{{/* The RBAC rules of the built-ins that the value `policies` uses. A Python file can only be searched for the call. */}}
{{- define "webhookd.builtInRules" -}}
{{- $known := .Files.Get "built-in-rules.yaml" | fromYaml }}
{{- $used := list }}
{{- range $file, $content := .Values.policies }}
{{- $text := ternary $content (toYaml $content) (kindIs "string" $content) | toString }}
{{- if hasSuffix ".py" $file }}
{{- range $use, $_ := $known }}
{{- if regexMatch (printf `(?m)^[^#\n]*\b%s\s*\(` (replace "-" "_" $use)) $text }}
{{- $used = append $used $use }}
{{- end }}
{{- end }}
{{- else }}
{{- range regexSplit `(?m)^---` (trimPrefix "\ufeff" $text) -1 }}
{{- $listed := (fromYaml .).policies }}
{{- range ternary $listed list (kindIs "slice" $listed) }}
{{- $used = append $used (ternary . dict (kindIs "map" .) | dig "use" "" | toString | lower) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- $rules := list }}
{{- range $used | uniq | sortAlpha }}
{{- $rules = concat $rules (get $known . | default list) }}
{{- end }}
{{- toYaml $rules }}
{{- end -}}

{{/* Takes an item of rbac.read. */}}
{{- define "webhookd.readRule" -}}
{{- merge (omit . "namespaces") (dict "verbs" (list "get" "list" "watch")) | toJson }}
{{- end -}}
