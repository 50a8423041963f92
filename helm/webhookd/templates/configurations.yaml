{{- /*
Shipped with no `webhooks` key at all: the leader owns the entries, and a rendered null would wipe them.

The entries must be deleted before the Service. Helm 4 does that by itself, and Argo CD does it for a later sync wave.
Helm 3 deletes the Service first, so there each configuration has a twin that is a pre-delete hook: to create the twin,
Helm deletes the live one. Other tools would take the twin for the real object, so only a real Helm 3 run renders it.
`lookup` finds nothing under `helm template`, unless that is given --dry-run=server.
*/}}
{{- if .Values.webhooks.enabled }}
{{- $needsTwins := and (hasPrefix "v3." .Capabilities.HelmVersion.Version) (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "cluster-admin") }}
{{- range $kind := list "ValidatingWebhookConfiguration" "MutatingWebhookConfiguration" }}
{{- range $twin := ternary (list false) (list false true) (not $needsTwins) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- include "webhookd.metadata" (list $ "" "cluster") | nindent 2 }}
    webhookd/namespace: {{ $.Release.Namespace | quote }}
  annotations:
    {{- range $key, $value := $.Values.webhooks.annotations }}
    {{ $key | quote }}: {{ $value | toString | quote }}
    {{- end }}
    {{- if $twin }}
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-weight: {{ ternary "0" "1" (hasPrefix "Validating" $kind) | quote }}
    {{- else }}
    argocd.argoproj.io/sync-wave: {{ ternary "2" "1" (hasPrefix "Validating" $kind) | quote }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
