"""The floor, a webhook with no framework: bare ASGI on uvicorn, msgspec into dicts, no metrics."""

import msgspec
from checks import violations


async def app(scope, receive, send):
    message = await receive()
    body = message["body"]
    while message["more_body"]:
        message = await receive()
        body += message["body"]
    request = msgspec.json.decode(body)["request"]
    found = violations(request["object"])
    response = {"uid": request["uid"], "allowed": not found}
    if found:
        response["status"] = {"code": 403, "message": "; ".join(found)}
    reply = msgspec.json.encode({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": reply})
