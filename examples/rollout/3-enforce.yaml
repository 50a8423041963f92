# Step 3: refuse, with a dated exception for what could not move in time.
policies:
  - name: trusted-images
    use: allowed-registries
    with: {registries: [registry.example.com]}
    mode: enforce
exceptions:
  - policy: trusted-images
    namespaces: [legacy]
    reason: the vendor's images are not mirrored yet
    expires: 2030-06-30
