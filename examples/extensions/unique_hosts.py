"""A cache with an index. Grant it with rbac.read: [{apiGroups: [networking.k8s.io], resources: [ingresses]}]."""

from webhookd import AdmissionRequest, Cache, Violation, validate


def hosts(ingress):
    return [rule.get("host") for rule in ingress.get("spec", {}).get("rules", [])]


ingresses = Cache("ingresses", indexes={"host": hosts})


@validate("ingresses", allow_existing=True)
def unique_hosts(request: AdmissionRequest):
    """No two Ingresses claim one host."""
    for index, host in enumerate(hosts(request.object)):
        for other in ingresses.lookup("host", host):
            owner = f"{other['metadata']['namespace']}/{other['metadata']['name']}"
            if owner != f"{request.namespace}/{request.name}":
                yield Violation(f"{host} belongs to {owner}; choose another", field=f"spec.rules[{index}].host")
