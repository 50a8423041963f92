"""A cache. The chart grants it with rbac.read: [{apiGroups: [networking.k8s.io], resources: [ingresses]}]."""

from webhookd import AdmissionRequest, Cache, Violation, validate

ingresses = Cache("ingresses")


def hosts(ingress):
    return [rule.get("host") for rule in ingress.get("spec", {}).get("rules", [])]


@validate("ingresses", allow_existing=True)
def unique_hosts(request: AdmissionRequest):
    """No two Ingresses claim one host."""
    for other in ingresses.list():
        owner = f"{other['metadata']['namespace']}/{other['metadata']['name']}"
        if owner != f"{request.namespace}/{request.name}":
            for index, host in enumerate(hosts(request.object)):
                if host and host in hosts(other):
                    yield Violation(f"{host} belongs to {owner}; choose another", field=f"spec.rules[{index}].host")
