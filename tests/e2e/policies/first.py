from common import forbidding

removed = forbidding("removed", "removed", "pods")
renamed = forbidding("renamed", "old-name", "configmaps", timeout_seconds=6)
rescoped = forbidding("rescoped", "rescoped", "configmaps")
