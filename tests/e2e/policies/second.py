from common import forbidding

added = forbidding("added", "added", "secrets", timeout_seconds=7)
renamed = forbidding("renamed", "new-name", "configmaps", timeout_seconds=6)
rescoped = forbidding("rescoped", "rescoped", "configmaps", namespace_selector={"e2e": "workloads"})
