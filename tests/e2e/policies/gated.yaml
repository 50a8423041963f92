policies:
  - use: pod-security
    with: {level: baseline}
  - use: required-labels
    with: {keys: [team]}
  - use: allowed-registries
    with: {registries: [registry.example.com, old.example.com]}
  - use: required-resources
    with: {limits: [memory], max: {memory: 4Gi}}
  - use: default-labels
    with: {labels: {tier: web}}
    reinvoke: false
  - name: host-names
    use: cel
    resources: [pods]
    with: {validations: [{expression: "!has(object.spec.hostname) || object.spec.hostname.startsWith('web')"}]}
