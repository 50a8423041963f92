"""The caBundle fields of webhook configurations and CRDs: reading them, and patching nothing but them."""

from webhookd.installation.names import Installation
from webhookd.kube.objects import Object
from webhookd.pki.certificates import Certificate, parse_bundle
from webhookd.pki.keyring import decode_base64


def client_configs(obj: Object) -> list[Object]:
    if obj["kind"] == "CustomResourceDefinition":
        found = ((obj["spec"].get("conversion") or {}).get("webhook") or {}).get("clientConfig")
        return [found] if found else []
    return [entry["clientConfig"] for entry in obj.get("webhooks") or ()]


def authorities_in(client_config: Object) -> tuple[Certificate, ...]:
    return parse_bundle(decode_base64(client_config.get("caBundle")))


def bundles_for(obj: Object, installation: Installation) -> list[tuple[Certificate, ...]]:
    """What each entry that calls us trusts."""
    return [authorities_in(config) for config in client_configs(obj) if installation.is_called_by(config)]


def bundle_patch(obj: Object, installation: Installation, bundle: str) -> Object:
    """Empty if every entry that calls us has this bundle already."""
    if all(config.get("caBundle") == bundle for config in client_configs(obj) if installation.is_called_by(config)):
        return {}
    if obj["kind"] == "CustomResourceDefinition":
        return {"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": bundle}}}}}
    ours = installation.is_called_by
    return {
        "webhooks": [with_bundle(entry, bundle) if ours(entry["clientConfig"]) else entry for entry in obj["webhooks"]]
    }


def with_bundle(entry: Object, bundle: str) -> Object:
    return {**entry, "clientConfig": {**entry["clientConfig"], "caBundle": bundle}}
