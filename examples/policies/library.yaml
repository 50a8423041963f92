policies:
  - name: baseline
    use: pod-security
    with: {level: baseline}
  - name: pinned-images
    use: pinned-images
    mode: warn
