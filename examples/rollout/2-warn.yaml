# Step 2: kubectl shows each writer what to change.
policies:
  - name: trusted-images
    use: allowed-registries
    with: {registries: [registry.example.com]}
    mode: warn
