{{- $name := include "webhookd.name" . }}
{{- $job := printf "job=\"%s\"" $name }}
{{- if .Values.monitoring.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "webhookd.metadata" (list . "-metrics") | nindent 2 }}
    webhookd/name: {{ $name | quote }}
spec:
  clusterIP: None
  selector:
    webhookd/name: {{ $name | quote }}
  ports:
    - {name: http, port: {{ .Values.ports.http }}, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "webhookd.metadata" (list . "") | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: webhookd/name
  selector:
    matchLabels:
      webhookd/name: {{ $name | quote }}
  endpoints:
    - port: http
      honorLabels: true # or the audit's label `namespace` would be renamed
{{- end }}
{{- if .Values.monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "webhookd.metadata" (list . "") | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "job=\"webhookd\"" $job | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "webhookd.metadata" (list . "-dashboard") | nindent 2 }}
    {{- merge (deepCopy .Values.monitoring.labels) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  {{ $name }}.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
