from webhookd import mutate


@mutate("pods")
async def sidecar(request):
    request.object["metadata"]["labels"]["mesh"] = "on"
    request.object["spec"]["containers"].append({"name": "mesh", "image": "registry.example.com/mesh:1"})
