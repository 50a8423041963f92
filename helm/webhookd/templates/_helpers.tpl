{{- define "webhookd.name" -}}
{{- $release := ternary .Release.Name (printf "%s-webhookd" .Release.Name) (contains "webhookd" .Release.Name) -}}
{{- .Values.fullnameOverride | default $release | replace "." "-" | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "webhookd.labels" -}}
app.kubernetes.io/name: webhookd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes the root, a suffix for the name and, for an object outside our namespace, any third item. */}}
{{- define "webhookd.metadata" -}}
{{- $root := index . 0 -}}
name: {{ printf "%s%s" (include "webhookd.name" $root) (index . 1) | quote }}
{{- if eq (len .) 2 }}
namespace: {{ $root.Release.Namespace | quote }}
{{- end }}
labels:
  {{- include "webhookd.labels" $root | nindent 2 }}
{{- end -}}

{{/* Takes the root and the component: server or leader. */}}
{{- define "webhookd.selector" -}}
webhookd/name: {{ include "webhookd.name" (index . 0) | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end -}}

{{/* What the replicas' Pods and the wait Job's have in common. */}}
{{- define "webhookd.podSpec" -}}
# A Service named webhookd would otherwise set WEBHOOKD_PORT.
enableServiceLinks: false
{{- with .Values.priorityClass.name | default (ternary (include "webhookd.name" .) "" .Values.priorityClass.create) }}
priorityClassName: {{ . | quote }}
{{- end }}
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with index $.Values $field }}
{{ $field }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "webhookd.container" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
image: {{ printf "%s:%s@%s" .Values.image.repository (ternary $tag (int64 $tag | toString) (kindIs "string" $tag)) .Values.image.digest | trimSuffix "@" | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{- end -}}

{{- define "webhookd.suppliedSecret" -}}
{{- ternary (printf "%s-issued" (include "webhookd.name" .)) .Values.tls.existingSecret .Values.tls.certManager.enabled -}}
{{- end -}}

{{- define "webhookd.fileAnnotation" -}}
webhookd/file-{{ sha256sum . | trunc 12 }}
{{- end -}}

{{/* The value `audit` as JSON. An upgrade with --reuse-values brings none of its defaults. */}}
{{- define "webhookd.audit" -}}
{{- $resources := list "pods" "deployments.apps" "replicasets.apps" "statefulsets.apps" "daemonsets.apps" "jobs.batch" "cronjobs.batch" }}
{{- merge (deepCopy (.Values.audit | default dict)) (dict "interval" "1h" "format" "openreports" "resources" $resources) | toJson }}
{{- end -}}
