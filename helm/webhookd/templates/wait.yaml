{{- if and .Values.wait.enabled (not .Values.offCluster.enabled) }}
{{- $template := include "webhookd.waitPod" . }}
{{- /* A Job's Pod cannot be changed, so with a fixed name `kubectl apply` would fail while the last Job exists. */}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "webhookd.metadata" (list . (printf "-wait-%s" (sha256sum $template | trunc 6))) | nindent 2 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    {{- if .Values.wait.showLog }}
    helm.sh/hook-output-log-policy: hook-failed
    {{- end }}
spec:
  backoffLimit: 0
  {{- /* Helm deletes a Job that succeeded, so a failed one can stay to be read. `lookup` tells a real run of Helm. */}}
  ttlSecondsAfterFinished: {{ empty (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "cluster-admin") | ternary 60 3600 }}
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    {{- $template }}
{{- end }}

{{- define "webhookd.waitPod" }}
    metadata:
      labels:
        {{- include "webhookd.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ include "webhookd.name" . | quote }}
      {{- include "webhookd.podSpec" . | nindent 6 }}
      containers:
        - name: wait
          {{- include "webhookd.container" . | nindent 10 }}
          # A pause must not stand in the way of the rollback that ends the incident.
          args: [wait, --name={{ include "webhookd.name" . }}, --timeout={{ .Values.wait.timeout }}, --allow-paused]
{{- end }}
