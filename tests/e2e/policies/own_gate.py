from webhookd import validate


@validate("pods", gate="object.metadata.?labels.?forbid.hasValue()")
def own_gate(request):
    if "forbid" in request.labels:
        yield "it is forbidden"
