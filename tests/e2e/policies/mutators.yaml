policies:
  - use: pod-security
    with: {level: baseline}
  - use: required-labels
    with: {keys: [team]}
  - use: default-labels
    with: {labels: {team: unowned}}
  - use: default-resources
    with: {requests: {cpu: 1m}, limits: {memory: 64Mi}}
  - use: rewrite-registry
    with: {from: docker.io/library, to: localhost}
  - use: inject-container
    with: {initContainers: [{name: sidecar, image: pause, imagePullPolicy: IfNotPresent, restartPolicy: Always}]}
