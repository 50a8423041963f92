"""References to objects and collections, and their paths in the API."""

from typing import NamedTuple
from urllib.parse import quote

from webhookd.errors import WebhookdError, suggest
from webhookd.installation.names import CONFIGURATION_KINDS, Installation
from webhookd.kube.builtin_resources import BUILT_INS

_INJECTABLE = {
    "mutatingwebhookconfiguration": "MutatingWebhookConfiguration",
    "validatingwebhookconfiguration": "ValidatingWebhookConfiguration",
    "customresourcedefinition": "CustomResourceDefinition",
    "crd": "CustomResourceDefinition",
}


class Ref(NamedTuple):
    """One object, or with no name a collection."""

    group: str
    version: str
    plural: str
    name: str = ""
    namespace: str = ""
    subresource: str = ""

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def resource(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def path(self) -> str:
        if self is METRICS:
            return "/metrics"
        namespace = f"namespaces/{quote(self.namespace, safe='')}" if self.namespace else ""
        parts = [
            "api" if self.api_version == "v1" else "apis",
            self.api_version,
            namespace,
            self.plural,
            quote(self.name, safe=":"),
        ]
        return "/" + "/".join(filter(None, [*parts, self.subresource])).rstrip("/")

    def __str__(self) -> str:
        return f"{self.plural}/{self.name}" if self.name else self.resource


GROUPS = Ref("", "", "")
METRICS = Ref("", "", "/metrics")  # the API server's own


def ref(kind: str, name: str = "", namespace: str = "") -> Ref:
    built_in = next(built_in for built_in in BUILT_INS if built_in.kind == kind)
    return Ref(built_in.group, built_in.version, built_in.plural, name, namespace)


def lease_of(installation: Installation) -> Ref:
    return ref("Lease", installation.name, installation.namespace)


def secret_of(installation: Installation) -> Ref:
    return ref("Secret", installation.secret, installation.namespace)


def stored_sets_of(installation: Installation) -> Ref:
    return ref("ConfigMap", installation.stored_sets, installation.namespace)


def configurations_of(installation: Installation) -> dict[str, Ref]:
    """By verb, mutating first: a validator should not be in force before the mutator that satisfies it."""
    return {verb: ref(kind, installation.name) for verb, kind in CONFIGURATION_KINDS.items()}


def parse_inject_target(text: str) -> Ref:
    written, _, name = text.partition("/")
    kind = _INJECTABLE.get(written.lower().partition(".")[0].removesuffix("s"))
    if not kind or not name or "/" in name:
        hint = "" if kind else suggest(written, _INJECTABLE.values())
        raise WebhookdError(f"--inject {text}: write KIND/NAME, as in crd/widgets.example.com{hint}")
    return ref(kind, name)
