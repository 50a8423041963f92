"""A conversion. The chart grants the CRD's caBundle with inject: [crd/widgets.example.com]."""

from webhookd import convert


@convert("widgets.example.com")
def widget(obj, to_version):
    """v1 calls it size, v2 replicas."""
    old, new = ("size", "replicas") if to_version == "v2" else ("replicas", "size")
    if old in obj.get("spec", {}):
        obj["spec"][new] = obj["spec"].pop(old)
