{{- if .Values.tls.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "webhookd.metadata" (list . "") | nindent 2 }}
spec:
  secretName: {{ include "webhookd.suppliedSecret" . | quote }}
  {{- with .Values.tls.certManager.commonName }}
  commonName: {{ quote . }}
  {{- end }}
  dnsNames: [{{ printf "%s.%s.svc" (include "webhookd.name" .) .Release.Namespace | quote }}]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef:
    {{- toYaml .Values.tls.certManager.issuerRef | nindent 4 }}
{{- end }}
