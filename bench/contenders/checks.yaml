policies:
  - use: cel
    resources: [pods]
    with:
      variables:
        - name: containers
          expression: object.spec.?initContainers.orValue([]) + object.spec.containers
      validations:
        - expression: has(object.metadata.labels.team)
          message: add a team label
        - expression: variables.containers.all(c, c.image.startsWith('registry.example.com/'))
          message: untrusted image
        - expression: variables.containers.all(c, !c.?securityContext.privileged.orValue(false))
          message: privileged
        - expression: variables.containers.all(c, c.?resources.limits.memory.hasValue())
          message: no memory limit
