"""Built-ins about Ingresses."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.admission.violation import Violation
from webhookd.field_paths import follow
from webhookd.kube.objects import Object, annotations_of, mappings_in
from webhookd.library.building import built_in, validator
from webhookd.library.gate_parts import in_spec
from webhookd.policy.cache import Cache
from webhookd.policy.definition import Policy
from webhookd.policy.gate_checks import Check, GateChecks, Stop
from webhookd.policy.options import ValidateOptions
from webhookd.policy.parts import Body, Needs


@built_in
def https_ingress(**options: Unpack[ValidateOptions]) -> Policy:
    """Every host of an Ingress has TLS.

    `spec.tls` must be there and cover each rule's host, by name or by a wildcard. An item with no hosts covers all.
    Whether plain HTTP is then redirected is up to the Ingress controller.

        mode: warn
    """
    passes = """
        size(object.spec.tls) > 0 && object.spec.?rules.orValue([]).all(rule, !has(rule.host) ||
          object.spec.tls.exists(tls, !has(tls.hosts) || rule.host in tls.hosts ||
            '*.' + rule.host.split('.', 2)[1] in tls.hosts))"""

    @validator(["ingresses"], options, Body(GateChecks((Check(passes, in_spec("tls", "rules")),))))
    def https_ingress(request: AdmissionRequest) -> Iterator[Violation]:
        """Every host of an Ingress has TLS."""
        certificates = list(mappings_in(request.object.get("spec"), "tls"))
        if not (certificates or _hosts_in(request.object)):
            yield Violation("there is no TLS; add the Secret of a certificate", "spec.tls")
        elif all(certificate.get("hosts") for certificate in certificates):
            covered = {host for certificate in certificates for host in certificate["hosts"]}
            for field, host in _hosts_in(request.object):
                if covered.isdisjoint([host, f"*.{host.partition('.')[2]}"]):
                    yield Violation(f"{host} has no TLS; add it to the hosts under spec.tls", field)

    return https_ingress


_CLASS = (
    "[{0}.spec.?ingressClassName.orValue(''), {0}.metadata.?annotations[?'kubernetes.io/ingress.class'].orValue('')]"
)
_ADDS_NO_HOST = GateChecks(
    (
        Check(f"""
            object.spec.?rules.orValue([]).all(rule, !has(rule.host) || request.operation == 'UPDATE' &&
              {_CLASS.format("object")} == {_CLASS.format("oldObject")} &&
              oldObject.spec.rules.exists(old, old.?host.orValue('') == rule.host))"""),
    ),
    stops=(Stop("a new host is looked up among the other Ingresses"),),
)


@built_in
def unique_ingress_hosts(*, within_namespace: bool = False, **options: Unpack[ValidateOptions]) -> Policy:
    """No Ingress takes a host that another namespace uses.

    `withinNamespace`: refuse a second Ingress for a host in the same namespace too. That also refuses canaries and
    cert-manager's HTTP challenges. Ingresses of different classes do not clash, and an update may keep the hosts that
    it had. Each replica keeps a cache of Ingresses, so two writes in the same instant can both
    pass. The chart grants that for a policy in its value `policies`; for one in the image, use `rbac.read`.

        with: {withinNamespace: false}
    """
    ingresses = Cache("ingresses", indexes={"host": lambda ingress: [host for _, host in _hosts_in(ingress)]})

    @validator(["ingresses"], options, Body(_ADDS_NO_HOST), Needs(caches=(ingresses,)), allow_existing=False)
    async def unique_ingress_hosts(request: AdmissionRequest) -> AsyncIterator[Violation]:
        """No Ingress takes a host that another namespace uses."""
        own_class, old = _class_of(request.object), request.old_object
        judged = {host for _, host in _hosts_in(old)} if old and _class_of(old) in (own_class, None) else set()
        for field, host in _hosts_in(request.object):
            for other in () if host in judged else ingresses.lookup("host", host):
                namespace, name = other["metadata"]["namespace"], other["metadata"]["name"]
                is_rival = namespace != request.namespace or (within_namespace and name != request.name)
                # An Ingress with no class may belong to any controller.
                if is_rival and len({own_class, _class_of(other)} - {None}) < 2:
                    yield Violation(f"{host} belongs to the Ingress {namespace}/{name}; choose another", field)
                    break
            judged.add(host)

    return unique_ingress_hosts


def _hosts_in(ingress: Object) -> list[tuple[str, str]]:
    rules = enumerate(mappings_in(ingress.get("spec") or {}, "rules"))
    return [(f"spec.rules[{index}].host", rule["host"]) for index, rule in rules if rule.get("host")]


def _class_of(ingress: Object) -> Any:
    return follow(ingress, "spec.ingressClassName")[1] or annotations_of(ingress).get("kubernetes.io/ingress.class")
