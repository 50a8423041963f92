"""Finding an image's cosign signatures in its registry, and verifying them. Imported only where a policy needs it."""
