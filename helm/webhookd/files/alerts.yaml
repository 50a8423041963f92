# Only `serve --clusters` sets the label `cluster`.
groups:
  - name: webhookd
    rules:
      - alert: WebhookdDown
        expr: absent(webhookd_ready{job="webhookd"}) or max by (cluster) (webhookd_ready{job="webhookd"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No webhookd replica is ready, so the writes that need one fail. Run `webhookd doctor`.
      - alert: WebhookdUnreachable
        expr: min by (cluster) (webhookd_canary_success{job="webhookd"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The API server cannot reach webhookd. Run `webhookd doctor`.
      - alert: WebhookdNotEnforcing
        expr: max by (cluster, state) (webhookd_state{job="webhookd", state!="enforcing"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: webhookd is {{ $labels.state }}, not enforcing its current policies.
      - alert: WebhookdNoLeader
        expr: sum by (cluster) (webhookd_leader{job="webhookd"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No webhookd replica leads, so certificates are not renewed.
      - alert: WebhookdCertificateExpiring
        expr: min by (cluster, certificate) (webhookd_certificate_expiry_timestamp_seconds{job="webhookd"}) - time() < 5 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.certificate }} that webhookd serves ends within five days.
      - alert: WebhookdPolicyFailing
        expr: sum by (cluster, policy) (rate(webhookd_policy_results_total{job="webhookd", result=~"error|timeout"}[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy {{ $labels.policy }} raises or times out.
      - alert: WebhookdShedding
        expr: sum by (cluster) (rate(webhookd_refused_requests_total{job="webhookd", code="429"}[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: webhookd is overloaded. Add replicas.
      - alert: WebhookdCacheStale
        expr: max by (cluster, resource) (webhookd_cache_age_seconds{job="webhookd"}) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Policies read {{ $labels.resource }} as they were over five minutes ago.
      - alert: WebhookdGateHidesFindings
        expr: max by (cluster, policy) (webhookd_audit_gate_faults{job="webhookd"}) > 0
        labels: {severity: critical}
        annotations:
          summary: The gate of {{ $labels.policy }} raises, or skips objects that the policy acts on. Run `webhookd check --cluster`.
      - alert: WebhookdGateIsWrong
        expr: max by (cluster, policy) (webhookd_gate_faults_total{job="webhookd"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.policy }} acted on a write that its gate skips, which would get in during an outage. Give it `gate=False`."
      - alert: WebhookdSetNeedsRepair
        expr: max by (cluster, state) (webhookd_policy_sets{job="webhookd", state=~"orphaned|incomplete"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A policy set is {{ $labels.state }}, so its CRD or a policy that it names has gone. Run `webhookd doctor`.
      - alert: WebhookdLeaderTaskFailing
        expr: sum by (cluster, task) (increase(webhookd_leader_task_failures_total{job="webhookd"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The leader task {{ $labels.task }} keeps failing. Run `webhookd doctor`.
      - alert: WebhookdAuditStale
        expr: time() - max by (cluster) (webhookd_audit_last_scan_timestamp_seconds{job="webhookd"}) > 2 * max by (cluster) (webhookd_audit_interval_seconds{job="webhookd"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No audit has finished for two intervals. Run `webhookd doctor`.
      - alert: WebhookdPolicyPaused
        expr: count by (cluster, policy, by) (webhookd_policy_paused_until_timestamp_seconds{job="webhookd"} > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The policy {{ $labels.policy }} has been paused by {{ $labels.by }}.
