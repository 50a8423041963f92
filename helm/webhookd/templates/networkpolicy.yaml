{{- if and .Values.networkPolicy.enabled (not .Values.offCluster.enabled) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "webhookd.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      webhookd/name: {{ include "webhookd.name" . | quote }}
  policyTypes: [Ingress]
  ingress:
    {{- range $name, $port := .Values.ports }}
    - ports:
        - port: {{ $port }}
      {{- with index $.Values.networkPolicy (printf "%sFrom" $name) }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
