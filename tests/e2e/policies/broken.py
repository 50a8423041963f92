from webhookd import validate


@validate("podz")
def misspelt(request):
    pass
