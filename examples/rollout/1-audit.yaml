# Step 1: nobody notices. Read the log, or run `webhookd check --cluster`, to see what would be refused.
policies:
  - name: trusted-images
    use: allowed-registries
    with: {registries: [registry.example.com]}
    mode: audit
