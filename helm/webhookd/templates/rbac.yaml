{{- $name := include "webhookd.name" . }}
{{- $audit := include "webhookd.audit" . | fromJson }}
{{- $reports := ternary "reports" "policyreports" (eq $audit.format "openreports") }}
{{- $reportGroup := ternary "openreports.io" "wgpolicyk8s.io" (eq $audit.format "openreports") }}
{{- $groups := dict "deployments" "apps" "replicasets" "apps" "statefulsets" "apps" "daemonsets" "apps" "jobs" "batch" "cronjobs" "batch" "ingresses" "networking.k8s.io" }}
{{- $sets := .Values.policySets | default dict }}
{{- $tenants := dig "tenants" "enabled" false $sets }}
{{- $injected := dict }}
{{- range .Values.inject }}
{{- $kind := splitList "/" . | first | lower | splitList "." | first | trimSuffix "s" | replace "crd" "customresourcedefinition" }}
{{- if not (has $kind (list "customresourcedefinition" "validatingwebhookconfiguration" "mutatingwebhookconfiguration")) }}
{{- fail (printf "inject: write %q as crd/NAME, ValidatingWebhookConfiguration/NAME or MutatingWebhookConfiguration/NAME." .) }}
{{- end }}
{{- $_ := set $injected $kind (append (get $injected $kind | default list) (splitList "/" . | last)) }}
{{- end }}
{{- range $suffix := ternary (list "" "-webhook") (list "") .Values.leader.separate }}
{{- $leads := eq $suffix "" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "webhookd.metadata" (list $ $suffix) | nindent 2 }}
  {{- with $.Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "webhookd.metadata" (list $ $suffix) | nindent 2 }}
rules:
  {{- if $.Values.webhooks.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ printf "%s-tls" $name | quote }}]
    verbs: [get, list, watch{{ if $leads }}, create, patch{{ end }}]
  {{- end }}
  {{- if $sets.enabled }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ printf "%s-sets" $name | quote }}]
    verbs: [get, list, watch{{ if $leads }}, create, patch{{ end }}]
  {{- end }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if $leads }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name | quote }}]
    verbs: [get, list, watch, create, patch]
  {{- if and $.Values.wait.enabled (not $.Values.offCluster.enabled) }}
  # For `webhookd wait`.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "webhookd.metadata" (list $ $suffix "cluster") | nindent 2 }}
rules:
  # Namespaces for namespaceObject and for selectors; LimitRanges for the preview of workloads.
  - apiGroups: [""]
    resources: [namespaces, limitranges]
    verbs: [get, list, watch]
  {{- with include "webhookd.builtInRules" $ | fromYamlArray }}
  # What the built-ins in the value `policies` read.
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- if $leads }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    resourceNames: [{{ $name | quote }}]
    verbs: [get{{ if $.Values.webhooks.enabled }}, list, watch, patch{{ end }}]
  {{- if dig "native" false ($.Values.gates | default dict) }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies, mutatingadmissionpolicybindings]
    resourceNames: [{{ $name | quote }}, {{ printf "%s-probe" $name | quote }}]
    verbs: [get, list, watch, create, patch, delete] # some clusters let only those who may delete set an owner
  # The API server asks this of whoever writes a policy that takes our configuration as its parameter.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    verbs: [get]
  {{- end }}
  {{- if $sets.enabled }}
  {{- range $plural := ternary (list "clusterpolicysets" "policysets") (list "clusterpolicysets") $tenants }}
  - apiGroups: [policy.webhookd]
    resources: [{{ $plural }}]
    verbs: [get, list, watch]
  - apiGroups: [policy.webhookd]
    resources: [{{ $plural }}/status]
    verbs: [patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [{{ $plural }}.policy.webhookd]
    verbs: [get]
  {{- end }}
  # An Event about a refused set goes in that set's namespace.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
  {{- range $kind, $names := $injected }}
  - apiGroups: [{{ ternary "apiextensions.k8s.io" "admissionregistration.k8s.io" (hasPrefix "custom" $kind) }}]
    resources: [{{ $kind }}s]
    resourceNames: {{ toJson $names }}
    verbs: [get, list, watch, patch]
  {{- end }}
  {{- if $audit.enabled }}
  {{- range $audit.resources }}
  {{- $parts := splitn "." 2 . }}
  - apiGroups: [{{ $parts._1 | default (get $groups $parts._0) | quote }}]
    resources: [{{ $parts._0 | quote }}]
    verbs: [list]
  {{- end }}
  - apiGroups: [{{ $reportGroup }}]
    resources: [{{ $reports }}, cluster{{ $reports }}]
    resourceNames: [{{ $name | quote }}]
    verbs: [get, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [{{ printf "%s-%s" $name $reports | quote }}]
    verbs: [get]
  {{- end }}
  {{- with $.Values.rbac.extraRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- else if $.Values.webhooks.enabled }}
  # To see which policies are paused.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ $name | quote }}]
    verbs: [get, list, watch]
  {{- end }}
  {{- range $.Values.rbac.read }}
  {{- if not .namespaces }}
  - {{ include "webhookd.readRule" . }}
  {{- end }}
  {{- end }}
{{- range $role := list "Role" "ClusterRole" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  {{- include "webhookd.metadata" (ternary (list $ $suffix) (list $ $suffix "cluster") (eq $role "Role")) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: {{ printf "%s%s" $name $suffix | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ printf "%s%s" $name $suffix | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- $readIn := dict }}
{{- range $read := .Values.rbac.read }}
{{- range $read.namespaces }}
{{- $_ := set $readIn . (append (get $readIn . | default list) $read) }}
{{- end }}
{{- end }}
{{- range $namespace, $reads := $readIn }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "webhookd.metadata" (list $ "-read" "elsewhere") | nindent 2 }}
  namespace: {{ $namespace | quote }}
rules:
  {{- range $reads }}
  - {{ include "webhookd.readRule" . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "webhookd.metadata" (list $ "-read" "elsewhere") | nindent 2 }}
  namespace: {{ $namespace | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ printf "%s-read" $name | quote }}
subjects:
  {{- range $suffix := ternary (list "" "-webhook") (list "") $.Values.leader.separate }}
  - kind: ServiceAccount
    name: {{ printf "%s%s" $name $suffix | quote }}
    namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
{{- end }}
{{- if $audit.enabled }}
---
# Whoever may view a namespace may read its report. This role also owns the reports, so they are deleted with it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "webhookd.metadata" (list $ (printf "-%s" $reports) "cluster") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [{{ $reportGroup }}]
    resources: [{{ $reports }}]
    verbs: [get, list, watch]
{{- end }}
{{- if $tenants }}
{{- range $role, $verbs := dict "admin" "create, update, patch, delete, deletecollection, get, list, watch" "view" "get, list, watch" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "webhookd.metadata" (list $ (printf "-sets-%s" $role) "cluster") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [policy.webhookd]
    resources: [policysets]
    verbs: [{{ $verbs }}]
{{- end }}
{{- end }}
