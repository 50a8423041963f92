from webhookd import validate

policies = [
    validate(resource, name=name, operations=["*"])(lambda request: "nothing is allowed")
    for name, resource in {
        "wildcard": "*",
        "services": "services",
        "endpoints": "endpoints",
        "slices": "endpointslices",
        "addresses": "ipaddresses",
        "leases": "leases",
    }.items()
]
