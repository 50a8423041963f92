from webhookd import validate


@validate("pods")
def ungated(request):
    return None
