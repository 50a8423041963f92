apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: checks
  annotations: {pod-policies.kyverno.io/autogen-controllers: none}
spec:
  rules:
    - name: team
      match: &pods {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: add a team label
        pattern: {metadata: {labels: {team: "?*"}}}
    - name: registry
      match: *pods
      validate:
        failureAction: Enforce
        message: untrusted image
        pattern:
          spec:
            containers: &trusted [{image: "registry.example.com/*"}]
            =(initContainers): *trusted
    - name: unprivileged
      match: *pods
      validate:
        failureAction: Enforce
        message: privileged
        pattern:
          spec:
            containers: &unprivileged [{=(securityContext): {=(privileged): false}}]
            =(initContainers): *unprivileged
    - name: memory-limit
      match: *pods
      validate:
        failureAction: Enforce
        message: no memory limit
        pattern:
          spec:
            containers: &limited [{resources: {limits: {memory: "?*"}}}]
            =(initContainers): *limited
