{{/* A named template, so that a parent chart can render it with policy files of its own. */}}
{{- define "webhookd.deployments" -}}
{{- include "webhookd.checkPolicies" . }}
{{- if not .Values.offCluster.enabled }}
{{- $name := include "webhookd.name" . }}
{{- $split := .Values.leader.separate }}
{{- $supplied := include "webhookd.suppliedSecret" . }}
{{- range $component := ternary (list "server" "leader") (list "server") $split }}
{{- with $ }}
{{- $isServer := eq $component "server" }}
{{- $answers := and $isServer .Values.webhooks.enabled }}
{{- $selector := include "webhookd.selector" (list . $component) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "webhookd.metadata" (list . (ternary "" "-leader" $isServer)) | nindent 2 }}
    {{- $selector | nindent 4 }}
spec:
  {{- if not $isServer }}
  replicas: {{ .Values.leader.replicaCount }}
  {{- else if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  {{- with .Values.minReadySeconds }}
  minReadySeconds: {{ . }}
  {{- end }}
  strategy:
    {{- toYaml .Values.strategy | nindent 4 }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "webhookd.labels" . | nindent 8 }}
        {{- $selector | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- if or .Values.policies .Values.podAnnotations .Values.tls.clientCA }}
      {{- /* Files travel in the template, so each ReplicaSet keeps its own. A broken ConfigMap would stop the old Pods too. */}}
      annotations:
        {{- range $file, $text := .Values.policies }}
        {{ include "webhookd.fileAnnotation" $file }}: {{ ternary $text (toYaml $text) (kindIs "string" $text) | quote }}
        {{- end }}
        {{- with .Values.tls.clientCA }}
        webhookd/client-ca: {{ quote . }}
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
    spec:
      serviceAccountName: {{ printf "%s%s" $name (ternary "-webhook" "" (and $split $isServer)) | quote }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds | default (add .Values.drainSeconds 15) }}
      {{- include "webhookd.podSpec" . | nindent 6 }}
      {{- if and .Values.hostNetwork $answers }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- $selector | nindent 20 }}
        {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
        {{- end }}
        {{- end }}
      containers:
        - name: webhookd
          {{- include "webhookd.container" . | nindent 10 }}
          args:
            - serve
            {{- if .Values.policies }}
            - /etc/webhookd/policies
            {{- end }}
            - --name={{ $name }}
            - --port={{ .Values.ports.https }}
            - --probe-port={{ .Values.ports.http }}
            - --excluded-namespaces={{ join "," .Values.excludedNamespaces }}
            - --drain-time={{ .Values.drainSeconds }}s
            - --ca-lifetime={{ .Values.tls.caLifetime }}
            - --leaf-lifetime={{ .Values.tls.leafLifetime }}
            - --settle-time={{ .Values.tls.settleTime }}
            - --log-level={{ .Values.logLevel }}
            {{- if $split }}
            - --role={{ ternary "webhook" "leader" $isServer }}
            {{- end }}
            {{- if not .Values.webhooks.enabled }}
            - --no-webhooks
            {{- end }}
            {{- if not .Values.registration.enabled }}
            - --no-registration
            {{- end }}
            {{- if not (dig "enabled" true (.Values.gates | default dict)) }}
            - --no-gates
            {{- end }}
            {{- range $gate := list "mutators" "native" }}
            {{- if dig $gate false ($.Values.gates | default dict) }}
            - --gate-{{ $gate }}
            {{- end }}
            {{- end }}
            {{- $sets := .Values.policySets | default dict }}
            {{- if $sets.enabled }}
            - --policy-sets
            {{- end }}
            {{- if dig "tenants" "enabled" false $sets }}
            - --tenants
            {{- with $sets.tenants.resources }}
            - --tenant-resources={{ join "," . }}
            {{- end }}
            {{- end }}
            {{- $witness := dig "witness" "python" (.Values.gates | default dict) }}
            {{- if ne $witness "python" }}
            - --gate-witness={{ $witness }}
            {{- end }}
            {{- $audit := include "webhookd.audit" . | fromJson }}
            {{- if and $audit.enabled (not (and $split $isServer)) }}
            - --audit
            - --audit-interval={{ $audit.interval }}
            - --audit-format={{ $audit.format }}
            - --audit-resources={{ join "," $audit.resources }}
            {{- end }}
            {{- if not .Values.namespaceOwner }}
            - --no-namespace-owner
            {{- end }}
            {{- range .Values.inject }}
            - --inject={{ . }}
            {{- end }}
            {{- if $supplied }}
            - --tls-dir=/etc/webhookd/tls
            {{- end }}
            {{- if .Values.tls.clientCA }}
            - --client-ca=/etc/webhookd/client/ca.crt
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.name}
            {{- /* Variables and not flags, so that an image that is built on 0.1.0 still starts. */}}
            {{- range $setting, $value := .Values.worker }}
            - {name: WEBHOOKD_WORKER_{{ upper $setting }}, value: {{ quote $value }}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            {{- if $answers }}
            - {name: https, containerPort: {{ .Values.ports.https }}}
            {{- end }}
            - {name: http, containerPort: {{ .Values.ports.http }}}
          {{- range $probe, $path := dict "startupProbe" "/livez" "readinessProbe" "/readyz" "livenessProbe" "/livez" }}
          {{ $probe }}:
            {{- merge (deepCopy (index $.Values $probe | default dict)) (dict "httpGet" (dict "path" $path "port" "http")) | toYaml | nindent 12 }}
          {{- end }}
      {{- if or .Values.policies $supplied .Values.tls.clientCA .Values.extraVolumes }}
          volumeMounts:
            {{- range $volume, $used := dict "policies" .Values.policies "tls" $supplied "client" .Values.tls.clientCA }}
            {{- if $used }}
            - {name: {{ $volume }}, mountPath: /etc/webhookd/{{ $volume }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- with .Values.policies }}
        - name: policies
          downwardAPI:
            items:
              {{- range $file, $_ := . }}
              - path: {{ quote $file }}
                fieldRef:
                  apiVersion: v1
                  fieldPath: metadata.annotations['{{ include "webhookd.fileAnnotation" $file }}']
              {{- end }}
        {{- end }}
        {{- with $supplied }}
        - name: tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- if .Values.tls.clientCA }}
        - name: client
          downwardAPI:
            items:
              - path: ca.crt
                fieldRef:
                  apiVersion: v1
                  fieldPath: metadata.annotations['webhookd/client-ca']
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end -}}
