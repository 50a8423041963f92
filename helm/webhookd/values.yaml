# For a parent chart's `condition: webhookd.enabled`.
enabled: true

image:
  repository: webhookd
  tag: "" # the chart's appVersion
  digest: "" # sha256:..., to pin the image
  pullPolicy: IfNotPresent
imagePullSecrets: []

# File name to text, as in --set-file 'policies.team\.py=team.py'. A .yaml file may also be written as a mapping.
# Up to 200 KiB in all. Policies under /policies in the image are loaded too.
policies: {}
# true: a parent chart renders the Deployment, with its own policy files. See docs/guides/installing.md.
policiesFromParent: false
# Never judged. The release's own namespace is always among them. Setting this replaces the list, so
# repeat kube-system: without it, the cluster's own Pods cannot start while webhookd is down.
excludedNamespaces: [kube-system, kube-node-lease]
# Allow an install into `default`, which would then never be judged.
allowSharedNamespace: false
# The name of every object. By default the release's, with -webhookd added unless it holds that word.
fullnameOverride: ""

webhooks:
  enabled: true # false: no configurations, Service or certificate; only probes and leader tasks
  annotations: {} # on both configurations; on AKS, set admissions.enforcer/disabled: "true"
registration:
  enabled: true # false: write no policy entries, for those who apply `webhookd render` themselves
gates:
  enabled: true # false: every write that a policy matches needs a replica, even a good one
  witness: python # whose gates a live replica still checks: those derived from Python, `all` or `none`
  # Read docs/guides/mutations.md first: each of these changes what a neighbouring webhook may do.
  mutators: false # true: a write that no mutator would change needs no replica
  native: false # true: the API server also makes the built-in mutations itself, where it can
policySets: # policies as objects, in force with no rollout; see docs/guides/policy-sets.md
  enabled: false # true: enforce ClusterPolicySets. Helm installs the CRDs with a new release, and not in an upgrade.
  tenants:
    enabled: false # true: enforce PolicySets too, which the admin of a namespace may write
    resources: [pods, deployments, replicasets, statefulsets, daemonsets, jobs, cronjobs, services, ingresses, configmaps]
audit: # the leader judges what is stored, and writes a report in each namespace with findings
  enabled: false
  interval: 1h # a new leader also scans at once
  format: openreports # or wgpolicy; install its CRDs yourself
  # It may list these. Write each as plural.group; ReplicaSets tell it which Deployment owns a Pod.
  resources: [pods, deployments.apps, replicasets.apps, statefulsets.apps, daemonsets.apps, jobs.batch, cronjobs.batch]
# Others' objects whose caBundle is kept, such as crd/widgets.example.com. List each CRD that @convert serves.
inject: []
# Make the namespace an owner of the configurations, so that deleting it leaves no entry behind.
# It is skipped under Argo CD, which would not delete an object that has an owner.
namespaceOwner: true
# Make install, upgrade and rollback return only when the policies are in force.
wait:
  enabled: true
  timeout: 4m30s # just under Helm's own, so that the Job's log has the reason
  showLog: false # true: Helm prints that log when the Job fails. It crashes Flux's helm-controller 1.6.3.

# The process that runs Python policies. Up to three are alive while one is being replaced.
worker:
  threads: 64 # how many calls of plain `def`s may run at once
  # A worker that grows past this, or past twice its size at start if that is more, is replaced. Keep
  # resources.limits.memory at 256Mi plus three times this, or five times if some Python policies only warn or audit.
  memory: 256Mi

replicaCount: 3 # for availability; load rarely needs that many
autoscaling:
  enabled: false
  minReplicas: 3
  maxReplicas: 10
  targetCPUUtilizationPercentage: 70
leader:
  separate: false # true: lead from a Deployment of its own, and give the webhook Pods read-only RBAC
  replicaCount: 2
offCluster:
  enabled: false # true: only the configurations and RBAC, for replicas run elsewhere with --url

rbac:
  # For caches; `webhookd policies --rbac` prints it. `namespaces` and `resourceNames` are optional:
  # {apiGroups: [""], resources: [configmaps], namespaces: [platform], resourceNames: [teams]}
  read: []
  extraRules: [] # for leader tasks: whole ClusterRole rules
serviceAccount:
  annotations: {}

tls:
  caLifetime: 365d # each certificate is renewed with a third of its lifetime left
  leafLifetime: 30d # at most caLifetime
  settleTime: 2m # how long a new CA is trusted before it is used; under a third of caLifetime
  existingSecret: "" # with tls.crt, tls.key and ca.crt, valid for NAME.NAMESPACE.svc
  certManager:
    enabled: false
    issuerRef: {} # such as {kind: ClusterIssuer, name: internal}; it must fill in ca.crt
    commonName: "" # for an issuer that insists on one; at most 64 characters
  clientCA: "" # PEM: admit only clients with a certificate from this CA

ports:
  https: 9443
  http: 8080
# true: a rollout needs one node more than there are replicas, or a strategy that stops an old Pod first.
hostNetwork: false
service:
  ipFamilyPolicy: PreferDualStack
  ipFamilies: []
  annotations: {}
networkPolicy:
  enabled: false
  httpsFrom: [] # peers that may send reviews; empty means any, since the API server is rarely a Pod
  httpFrom: [] # peers that may read metrics and status

drainSeconds: 15 # how long a stopping replica goes on answering
terminationGracePeriodSeconds: 0 # 0: the drain and 15 s more
minReadySeconds: 0
strategy:
  type: RollingUpdate
  rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
priorityClass:
  create: true
  name: "" # an existing class to use instead
  value: 1000000000
startupProbe: {periodSeconds: 1, timeoutSeconds: 3, failureThreshold: 120}
readinessProbe: {periodSeconds: 2, timeoutSeconds: 3, failureThreshold: 3}
livenessProbe: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 4}
resources:
  requests: {cpu: 100m, memory: 192Mi}
  limits: {memory: 1Gi}
affinity: {} # empty: prefer a node with no other replica
topologySpreadConstraints: [] # empty: spread over zones and nodes where possible
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
podAnnotations: {}
podLabels: {}
podSecurityContext: # no user id, since OpenShift assigns one; elsewhere the image's is used
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
logLevel: info
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

monitoring:
  labels: {} # on the three objects below, for Prometheus and Grafana to find them
  serviceMonitor: {enabled: false}
  alerts: {enabled: false}
  dashboard: {enabled: false}
