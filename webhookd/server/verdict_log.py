"""A log line for each policy that had something to say. Never the object."""

import logging

from webhookd.engine.outcome import Verdict
from webhookd.logs import RateLimit, log


class VerdictLog:
    def __init__(self) -> None:
        # One limit a policy, so that a hot loop against one does not hide the others.
        self._limits: dict[str, RateLimit] = {}

    def write(self, verdict: Verdict) -> None:
        review, request = verdict.review, verdict.review.attributes
        for outcome in verdict.outcomes:
            quiet = outcome.result in ("allowed", "patched", "excepted")
            if quiet and not outcome.warnings:
                continue
            limit = self._limits.get(outcome.name) or self._limits.setdefault(outcome.name, RateLimit(5, 50))
            if not limit.take():
                continue
            fields: dict[str, object] = {
                "policy": outcome.name,
                "uid": request.uid,
                "user": request.user_info.username,
                "operation": request.operation,
                "resource": "/".join(filter(None, [request.resource.resource, request.sub_resource])),
                "namespace": request.namespace,
                "name": review.name,
                "dryRun": bool(request.dry_run),
                "detail": outcome.record(review),
            }
            fields = {key: value[:1024] if isinstance(value, str) else value for key, value in fields.items()}
            level = logging.ERROR if outcome.broke else logging.INFO
            log.log(level, "warned" if quiet else outcome.result, extra={"fields": limit.note_suppressed(fields)})
