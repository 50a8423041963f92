{{- if not .Values.policiesFromParent }}
{{- include "webhookd.deployments" . }}
{{- end }}
