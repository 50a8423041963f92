"""`webhookd status`: one screen, or the same as JSON."""

from typing import Any

import msgspec

from webhookd.admin.rotating import rotation_stage
from webhookd.admin.survey import ReplicaView, Survey
from webhookd.installation.annotations import FINGERPRINT
from webhookd.installation.names import owner_of
from webhookd.installation.status import ReplicaNeeds, ReplicaStatus
from webhookd.logs import printable
from webhookd.tables import table
from webhookd.timestamps import format_duration, format_time, parse_time


def overview(survey: Survey) -> dict[str, Any]:
    fingerprint = survey.annotation(FINGERPRINT)
    statuses = [replica.status for replica in survey.replicas if replica.status]
    current = max(statuses, key=lambda status: status.fingerprint == fingerprint, default=ReplicaStatus())
    leaf = survey.keyring.leaf if survey.keyring else None
    issuers = leaf.issuers(survey.keyring.authorities) if leaf and survey.keyring else []
    served = [(leaf.certificate, leaf.ends(survey.now, *issuers[:1]))] if leaf else []
    served += ((issuer, issuer.not_after) for issuer in issuers)
    return {
        "name": survey.installation.name,
        "namespace": survey.installation.namespace,
        "state": survey.state,
        "message": survey.message,
        "fingerprint": fingerprint,
        "leader": survey.leader,
        "replicas": [_replica(survey, replica) for replica in survey.replicas],
        "certificates": {
            name: {"fingerprint": certificate.fingerprint, "expires": format_time(ends)}
            for name, (certificate, ends) in zip(("leaf", "ca"), served, strict=False)
        },
        "rotation": rotation_stage(survey) if survey.keyring else None,
        "policies": msgspec.to_builtins(current.policies),
        "exceptions": [
            {**msgspec.to_builtins(exception), "expires": exception.expires and format_time(exception.expires)}
            for exception in current.exceptions
        ],
        "paused": [
            {"policy": name, "by": pause.by, "until": pause.until and format_time(pause.until), "reason": pause.reason}
            for name, pause in survey.paused_policies.items()
        ],
        "needsReplica": {"resources": survey.needs.resources, "reasons": survey.needs.reasons},
        **({"native": survey.needs.native} if survey.needs.native else {}),
        "failing": [
            {"failing": f"{kind} {one.name}", "failures": one.failures, "calls": one.calls, "cause": one.cause}
            | {"stop with": f"webhookd pause {owner_of(one.name)}" if kind == "policy" else ""}
            for kind, found in (
                ("policy", survey.failing(lambda status: status.failing_policies)),
                ("task", survey.failing(lambda status: status.failing_tasks)),
            )
            for one in found
        ],
        "unread": list(dict.fromkeys(survey.unread)),
    }


def _replica(survey: Survey, replica: ReplicaView) -> dict[str, Any]:
    status = replica.status or ReplicaStatus()
    failing = "; ".join(f"{name}: {why}" for name, why in status.failing_checks.items())
    return {
        "name": replica.name,
        "node": replica.node,
        "zone": survey.zones.get(replica.node, ""),
        "ready": replica.ready,
        "version": status.version,
        "fingerprint": status.fingerprint,
        "leaf": status.leaf.fingerprint if status.leaf else "",
        "note": replica.crash or replica.not_started or replica.error or failing,
    }


def render_overview(status: dict[str, Any], now: float) -> str:
    state = "PAUSED" if status["state"] == "paused" else status["state"]
    is_down = status["replicas"] and not any(replica["ready"] for replica in status["replicas"])
    facts = {
        "Installation": f"{status['name']} in {status['namespace']}",
        "State": " - ".join(filter(None, [state, "NO REPLICA IS READY" if is_down else "", status["message"]])),
        "Policies": status["fingerprint"] or "none registered",
        "Leader": status["leader"] or "NONE",
        **{
            {"leaf": "Leaf", "ca": "CA"}[name]: f"{certificate['fingerprint']}, ends {certificate['expires']} "
            f"(in {format_duration(parse_time(certificate['expires']) - now)})"
            for name, certificate in status["certificates"].items()
        },
        "Rotation": status["rotation"] or "not known",
        **({"Native": status["native"]} if "native" in status else {}),
    }
    blocks = ["\n".join(printable(f"{name + ':':14}{value}") for name, value in facts.items())]
    for rows in (
        status["failing"],
        [{"paused policy": pause.pop("policy"), **pause} for pause in map(dict, status["paused"])],
        status["replicas"],
        [{"policy": policy.pop("name"), **policy} for policy in map(dict, status["policies"])],
        [
            {"exception to": exception["policy"], **{key: exception[key] for key in ("covers", "expires", "reason")}}
            for exception in status["exceptions"]
        ],
        ReplicaNeeds(**status["needsReplica"]).rows(),
    ):
        if rows:
            blocks.append(table([key.upper() for key in rows[0]], [list(map(_cell, row.values())) for row in rows]))
    return "\n\n".join([*blocks, *(f"not shown: {printable(reason)}" for reason in status["unread"])])


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "NO"
    return ",".join(value) if isinstance(value, list) else str(value or "-")
