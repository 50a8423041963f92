from webhookd import validate


@validate("pods", gate=False)
def ungated(request):
    return None
