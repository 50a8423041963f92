- id: webhookd-check
  name: webhookd check
  description: Judge changed manifests. Name your policies in `args`, as in [-p, policies].
  entry: webhookd check --skip-others
  args: [-p, policies]
  language: python
  files: \.(ya?ml|json)$
  require_serial: true
