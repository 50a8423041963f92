import os

import kopf
from checks import violations


@kopf.on.login()
def login(**arguments):
    return kopf.login_with_kubeconfig(**arguments)


@kopf.on.startup()
def configure(settings, **_):
    settings.posting.enabled = False
    settings.admission.server = kopf.WebhookServer(
        addr="127.0.0.1", port=int(os.environ["PORT"]), certfile="tls/tls.crt", pkeyfile="tls/tls.key"
    )


def refuse_violations(body):
    if found := violations(body):
        raise kopf.AdmissionError("; ".join(found), code=403)


@kopf.on.validate("pods", id="async")
async def on_loop(body, **_):
    refuse_violations(body)


@kopf.on.validate("pods", id="plain")
def in_thread(body, **_):
    refuse_violations(body)
