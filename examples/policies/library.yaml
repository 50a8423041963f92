policies:
  - name: baseline
    use: pod-security
    with: {level: baseline}
  - name: no-latest
    use: pinned-images
    mode: warn
