# What webhookd.yaml is rendered from. After a change here or in the chart, run `make generate`.
policies:
  policies.yaml: |
    policies:
      - name: baseline
        use: pod-security
        with: {level: baseline}
