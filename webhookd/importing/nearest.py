"""The built-in to suggest when a well-known Kyverno or Gatekeeper policy cannot be translated."""

_NAMES = {
    "pod-security": "podsecurity-subrule-restricted restricted-exclude-seccomp restricted-exclude-capabilities "
    "K8sPSPSELinuxV2 K8sPSPVolumeTypes K8sPSPAllowedUsers K8sPSPFlexVolumes",
    "allowed-registries": "restrict-image-registries K8sAllowedRepos K8sAllowedReposv2",
    "pinned-images": "disallow-latest-tag require-image-checksum K8sDisallowedTags K8sImageDigests",
    "required-labels": "require-labels K8sRequiredLabels",
    "required-annotations": "require-annotations K8sRequiredAnnotations",
    "required-resources": "require-requests-limits K8sRequiredResources K8sContainerLimits K8sContainerRequests",
    "required-probes": "require-pod-probes K8sRequiredProbes",
    "read-only-root": "require-ro-rootfs",
    "drop-capabilities": "drop-all-capabilities drop-cap-net-raw",
    "no-default-namespace": "disallow-default-namespace",
    "service-types": "restrict-nodeport no-loadbalancer-service K8sBlockNodePort K8sBlockLoadBalancer K8sExternalIPs",
    "no-runtime-sockets": "disallow-container-sock-mounts",
    "no-cluster-admin": "restrict-binding-clusteradmin",
    "https-ingress": "require-ingress-https K8sHttpsOnly",
    "unique-ingress-hosts": "unique-ingress-host unique-ingress-host-and-path K8sUniqueIngressHost",
    "replica-limits": "deployment-has-multiple-replicas K8sReplicaLimits",
    "protect-deletion": "block-updates-deletes",
    "default-labels": "add-labels AssignMetadata",
    "default-resources": "add-default-resources",
    "default-fields": "add-default-securitycontext add-imagepullsecrets",
    "rewrite-registry": "replace-image-registry prepend-image-registry AssignImage",
    "inject-container": "inject-sidecar",
}
BUILT_IN_FOR = {name: built_in for built_in, names in _NAMES.items() for name in names.split()}
