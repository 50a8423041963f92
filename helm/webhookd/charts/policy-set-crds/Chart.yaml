apiVersion: v2
name: policy-set-crds
description: The CRDs of ClusterPolicySet and PolicySet, in a chart of their own so that a value can turn them off
version: 1.0.0
