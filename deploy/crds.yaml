# Helm never upgrades a CRD, so a strict schema would drop the keys of a later version. webhookd checks the spec.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterpolicysets.policy.webhookd
spec:
  group: policy.webhookd
  scope: Cluster
  names: {kind: ClusterPolicySet, plural: clusterpolicysets, singular: clusterpolicyset}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Accepted, type: string, jsonPath: '.status.conditions[?(@.type=="Accepted")].status'}
        - {name: InForce, type: string, jsonPath: '.status.conditions[?(@.type=="InForce")].status'}
        - {name: Policies, type: integer, jsonPath: .status.policies}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              description: A webhookd policy file, with policies and exceptions.
              type: object
              x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: policysets.policy.webhookd
spec:
  group: policy.webhookd
  scope: Namespaced
  names: {kind: PolicySet, plural: policysets, singular: policyset}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Accepted, type: string, jsonPath: '.status.conditions[?(@.type=="Accepted")].status'}
        - {name: InForce, type: string, jsonPath: '.status.conditions[?(@.type=="InForce")].status'}
        - {name: Policies, type: integer, jsonPath: .status.policies}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              description: A webhookd policy file, with policies and exceptions.
              type: object
              x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
