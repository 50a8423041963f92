"""Two hundred policies that share the four checks' entry, and judge something else."""

from webhookd import validate


async def refuse(request):
    return "no"


policies = [validate("configmaps", name=f"other-policy-{number}")(refuse) for number in range(200)]
