apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web, tier: batch}
    spec:
      containers:
        - name: web
          image: nginx
          securityContext:
            privileged: true
---
apiVersion: v1
kind: Pod
metadata:
  name: report
  labels: {team: shop, tier: batch}
spec:
  containers:
    - name: report
      image: registry.example.com/report:2.1
