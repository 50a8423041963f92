# Generated from helm/webhookd and deploy/values.yaml by `make generate`. Do not edit.
# The configurations come first, so that `kubectl delete -f` removes them while the replicas still answer.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: "webhookd"
  labels:
    app.kubernetes.io/name: webhookd
    app.kubernetes.io/instance: "webhookd"
    webhookd/namespace: "webhookd"
  annotations:
    argocd.argoproj.io/sync-wave: "2"
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: "webhookd"
  labels:
    app.kubernetes.io/name: webhookd
    app.kubernetes.io/instance: "webhookd"
    webhookd/namespace: "webhookd"
  annotations:
    argocd.argoproj.io/sync-wave: "1"
---
apiVersion: v1
kind: Namespace
metadata:
  name: webhookd
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: "webhookd"
  labels:
    app.kubernetes.io/name: webhookd
    app.kubernetes.io/instance: "webhookd"
value: 1000000000
description: Writes wait for webhookd, so its Pods go before the workloads that it admits.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "webhookd"
  namespace: "webhookd"
  labels:
    app.kubernetes.io/name: webhookd
    app.kubernetes.io/instance: "webhookd"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      webhookd/name: "webhookd"
      app.kubernetes.io/component: server
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "webhookd"
  namespace: "webhookd"
  labels:
    app.kubernetes.io/name: webhookd
    app.kubernetes.io/instance: "webhookd"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "webhookd"
  labels:
    app.kubernetes.io/name: webhookd
    app.kubernetes.io/instance: "webhookd"
rules:
  # Namespaces for namespaceObject and for selectors; LimitRanges for the preview of workloads.
  - apiGroups: [""]
    resources: [namespaces, limitranges]
    verbs: [get, list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    resourceNames: ["webhookd"]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "webhookd"
  labels:
    app.kubernetes.io/name: webhookd
    app.kubernetes.io/instance: "webhookd"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "webhookd"
subjects:
  - kind: ServiceAccount
    name: "webhookd"
    namespace: "webhookd"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "webhookd"
  namespace: "webhookd"
  labels:
    app.kubernetes.io/name: webhookd
    app.kubernetes.io/instance: "webhookd"
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: ["webhookd-tls"]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["webhookd"]
    verbs: [get, list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "webhookd"
  namespace: "webhookd"
  labels:
    app.kubernetes.io/name: webhookd
    app.kubernetes.io/instance: "webhookd"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "webhookd"
subjects:
  - kind: ServiceAccount
    name: "webhookd"
    namespace: "webhookd"
---
apiVersion: v1
kind: Service
metadata:
  name: "webhookd"
  namespace: "webhookd"
  labels:
    app.kubernetes.io/name: webhookd
    app.kubernetes.io/instance: "webhookd"
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    webhookd/name: "webhookd"
    app.kubernetes.io/component: server
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "webhookd"
  namespace: "webhookd"
  labels:
    app.kubernetes.io/name: webhookd
    app.kubernetes.io/instance: "webhookd"
    webhookd/name: "webhookd"
    app.kubernetes.io/component: server
spec:
  replicas: 3
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
  selector:
    matchLabels:
      webhookd/name: "webhookd"
      app.kubernetes.io/component: server
  template:
    metadata:
      labels:
        app.kubernetes.io/name: webhookd
        app.kubernetes.io/instance: "webhookd"
        webhookd/name: "webhookd"
        app.kubernetes.io/component: server
      annotations:
        webhookd/file-031a4e362091: "policies:\n  - name: baseline\n    use: pod-security\n    with: {level: baseline}\n"
    spec:
      serviceAccountName: "webhookd"
      terminationGracePeriodSeconds: 30
      # A Service named webhookd would otherwise set WEBHOOKD_PORT.
      enableServiceLinks: false
      priorityClassName: "webhookd"
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    webhookd/name: "webhookd"
                    app.kubernetes.io/component: server
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              webhookd/name: "webhookd"
              app.kubernetes.io/component: server
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              webhookd/name: "webhookd"
              app.kubernetes.io/component: server
      containers:
        - name: webhookd
          image: "webhookd:0.3.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 192Mi
          args:
            - serve
            - /etc/webhookd/policies
            - --name=webhookd
            - --port=9443
            - --probe-port=8080
            - --excluded-namespaces=kube-system,kube-node-lease
            - --drain-time=15s
            - --ca-lifetime=365d
            - --leaf-lifetime=30d
            - --settle-time=2m
            - --log-level=info
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.name}
            - {name: WEBHOOKD_WORKER_MEMORY, value: "256Mi"}
            - {name: WEBHOOKD_WORKER_THREADS, value: "64"}
          ports:
            - {name: https, containerPort: 9443}
            - {name: http, containerPort: 8080}
          livenessProbe:
            failureThreshold: 4
            httpGet:
              path: /livez
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
          readinessProbe:
            failureThreshold: 3
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
            timeoutSeconds: 3
          startupProbe:
            failureThreshold: 120
            httpGet:
              path: /livez
              port: http
            periodSeconds: 1
            timeoutSeconds: 3
          volumeMounts:
            - {name: policies, mountPath: /etc/webhookd/policies, readOnly: true}
      volumes:
        - name: policies
          downwardAPI:
            items:
              - path: "policies.yaml"
                fieldRef:
                  apiVersion: v1
                  fieldPath: metadata.annotations['webhookd/file-031a4e362091']
