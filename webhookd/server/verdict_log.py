"""A log line for each policy that had something to say. Never the object."""

import logging
from functools import lru_cache

from webhookd.engine.outcome import Verdict
from webhookd.logs import RateLimit, log

_MOST_POLICIES = 4096  # tenants can make up new names for ever
_EDITS = "it edits the object, which a validator must not; no other policy sees its edit"


class VerdictLog:
    def __init__(self) -> None:
        # One limit a policy, so that a hot loop against one does not hide the others.
        self._limit_of = lru_cache(_MOST_POLICIES)(lambda _: RateLimit(5, 50))

    def write(self, verdict: Verdict) -> None:
        review, request = verdict.review, verdict.review.attributes
        for outcome in verdict.outcomes:
            result, answer = outcome.result, outcome.answer
            if result in ("allowed", "patched", "excepted"):
                if not (answer.warnings or answer.edits_object):
                    continue
                result = "warned"
            limit = self._limit_of(outcome.name)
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
                "detail": "; ".join(filter(None, [outcome.record(review), _EDITS if answer.edits_object else ""])),
            }
            fields = {key: value[:1024] if isinstance(value, str) else value for key, value in fields.items()}
            level = logging.ERROR if answer.failure else logging.WARNING if answer.edits_object else logging.INFO
            log.log(level, result, extra={"fields": limit.note_suppressed(fields)})
