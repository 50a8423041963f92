{{- /*
Shipped with no `webhooks` key at all: the leader owns the entries, and a rendered null would wipe them.
Each has a twin that is a pre-delete hook. To create it Helm deletes the live one, so under Helm 3 too
the entries are gone before the Service.
*/}}
{{- if .Values.webhooks.enabled }}
{{- range $kind := list "ValidatingWebhookConfiguration" "MutatingWebhookConfiguration" }}
{{- range $twin := list false true }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- include "webhookd.metadata" (list $ "" "cluster") | nindent 2 }}
    webhookd/namespace: {{ $.Release.Namespace | quote }}
  {{- if $twin }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-weight: {{ ternary "0" "1" (hasPrefix "Validating" $kind) | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
