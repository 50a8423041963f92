apiVersion: v2
name: webhookd
description: Admission policies in Python or YAML, served by replicas that fail no write
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
dependencies:
  - name: policy-set-crds
    version: 1.0.0
    condition: policySets.enabled
