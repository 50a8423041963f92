{{- if and .Values.webhooks.enabled (not .Values.offCluster.enabled) }}
apiVersion: v1
kind: Service
metadata:
  {{- include "webhookd.metadata" (list . "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  ipFamilyPolicy: {{ .Values.service.ipFamilyPolicy }}
  {{- with .Values.service.ipFamilies }}
  ipFamilies: {{ toJson . }}
  {{- end }}
  selector:
    {{- include "webhookd.selector" (list . "server") | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
{{- end }}
