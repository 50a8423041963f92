"""Recognising the objects of Kyverno and Gatekeeper, which webhookd does not run but `webhookd import` translates."""

_GROUPS = (
    *("kyverno.io", "policies.kyverno.io"),
    *(f"{name}.gatekeeper.sh" for name in ("templates", "constraints", "mutations", "expansion")),
)


def is_foreign(api_version: str) -> bool:
    return api_version.partition("/")[0] in _GROUPS
