"""Reviews as the API server writes them, and the engine's answers to them."""

import base64
import json

from webhookd.admission.review import decode_review
from webhookd.background import run_to_completion
from webhookd.engine.engine import Engine
from webhookd.engine.snapshot import Current
from webhookd.kube.resources import parse_resource
from webhookd.loading.sources import load
from webhookd.worker.runner import Runner


def review(obj, old=None, resource="pods", operation=None, api_version="v1", **request):
    parsed = parse_resource(resource)
    fields = {
        "uid": "4711",
        "operation": operation or ("UPDATE" if old and obj else "DELETE" if old else "CREATE"),
        "resource": {"group": parsed.group, "version": parsed.version.replace("*", "v1"), "resource": parsed.plural},
        "subResource": parsed.subresource,
        "kind": {"group": parsed.group, "version": "v1", "kind": (obj or old).get("kind", "")},
        "namespace": "" if parsed.namespaced is False else "shop",
        "userInfo": {"username": "ada", "groups": ["staff"]},
        "object": obj,
        "oldObject": old,
    }
    return {"apiVersion": f"admission.k8s.io/{api_version}", "kind": "AdmissionReview", "request": fields | request}


def engine_of(*policies):
    return Engine(Current(load(policies)), Runner())


def ask(engine, sent, path="/validate", timeout=30):
    verdict = run_to_completion(
        engine.answer(engine.router.route(path), decode_review(json.dumps(sent).encode()), timeout)
    )
    return json.loads(verdict.encode())["response"]


def patch_in(response):
    return json.loads(base64.b64decode(response["patch"])) if "patch" in response else []


def deployment(template, name="web", kind="Deployment"):
    """Any workload around a Pod's metadata and spec."""
    labels = {**template["metadata"].get("labels", {}), "app": name}
    template = {"metadata": {**template["metadata"], "labels": labels}, "spec": dict(template["spec"])}
    del template["metadata"]["name"]
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    if "Job" in kind:
        template["spec"]["restartPolicy"] = "Never"
        spec = (
            {"template": template}
            if kind == "Job"
            else {"schedule": "0 0 * * *", "jobTemplate": {"spec": {"template": template}}}
        )
    return {
        "apiVersion": "batch/v1" if "Job" in kind else "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }
