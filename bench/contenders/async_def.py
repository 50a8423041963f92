from checks import CHECKS

from webhookd import validate


def policy_for(check):
    @validate("pods", name=check.__name__.replace("_", "-"))
    async def policy(request):
        return check(request.object)

    return policy


policies = [policy_for(check) for check in CHECKS]
