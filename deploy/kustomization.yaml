apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [webhookd.yaml]
images:
  - name: webhookd
    newName: webhookd
    newTag: 0.3.0
# Keep the file's order: `kubectl delete` must remove the configurations before the Service.
sortOptions: {order: fifo}
