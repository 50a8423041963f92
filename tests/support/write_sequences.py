"""Seeded writes to a few objects, so that each meets what the earlier ones left, and the policies that judge them."""

import json

from tests.support.api import crd, pod, simple
from tests.support.built_in_cases import replicated

GROUP = "sequences.example.com"
CONTROLLER = "system:serviceaccount:kube-system:replicaset-controller"
USERS = ["ada", "ada", "ada", "root", CONTROLLER, "system:serviceaccount:ci:deployer"]
IMAGES = ["corp.test/web:1", "corp.test/web:2", "corp.test/web:latest", "vendor.test/meter", "vendor.test/meter:1"]
IMAGES += ["corp.test/web:1", f"vendor.test/meter:1@sha256:{'a' * 64}"]
LABELS = {"team": ["shop", "shop", None], "debug": ["yes", None], "size": ["large", None], "keep": ["true", None, None]}
LABELS |= {"pod-template-hash": ["5d4f", "5d4f", None], "other": ["a", "b", None]}
OWNERS = ["old-5d4f", "old-5d4f", "old-api-5d4f"]
# A double and the ints that round to it, at each size where the two are written differently.
NUMBERS = [1, 1.0, 2.5, 2**53, 2.0**53, 2**53 + 1, 2**53 + 1, 2.0**53, 2**63 - 1, 2.0**63]
NAMES = ["a", "b", "c", "free-1"]


def rule(name, resources, *expressions, **options):
    validations = [{"expression": text, "message": f"{name} {number}"} for number, text in enumerate(expressions)]
    return {"name": name, "use": "cel", "resources": resources, "with": {"validations": validations}, **options}


def policy_file(namespaces):
    """A policy with a timeout of its own has an entry of its own, so that no other policy's gate hides its faults."""
    widgets, in_v1 = [f"widgets.{GROUP}"], [f"widgets.v1.{GROUP}"]
    policies = [
        {"use": "pinned-images"},
        {"use": "pod-security", "with": {"level": "baseline"}, "timeoutSeconds": 6},
        {"use": "required-labels", "with": {"keys": ["team"]}, "resources": ["pods", *widgets], "mode": "warn"},
        {"use": "replica-limits", "with": {"max": 3}},
        {"use": "default-labels", "with": {"labels": {"other": "default"}}, "reinvoke": False},
        {"use": "protect-deletion", "with": {"label": "keep", "users": ["root"]}, "resources": ["pods", *widgets]},
        rule("own-registry", ["pods"], "object.spec.containers.all(c, c.image.startsWith('corp.test/'))")
        | {"allowExisting": True, "timeoutSeconds": 7},
        rule("cap", ["horizontalpodautoscalers"], "request.resource.version != 'v2' || object.spec.maxReplicas < 5"),
        rule("loud", ["events"], "request.resource.group != '' || object.reason != 'Loud'"),
        rule("ordered", widgets, "object.spec.a >= object.spec.b", allowExisting=True, timeoutSeconds=8),
        rule("fixed", widgets, "object.spec.?deep == oldObject.spec.?deep", operations=["UPDATE"], timeoutSeconds=9),
        rule("listed", widgets, "object.spec.a in [object.spec.b, 1, 2.5]", mode="warn", timeoutSeconds=10),
        rule("version", in_v1, "request.resource.version != 'v1' || !has(object.spec.old)", timeoutSeconds=11),
        rule(
            "request",
            in_v1,
            "request.kind.version == request.requestKind.version || request.userInfo.username != 'root'",
            "request.requestResource.version == 'v1' || !has(request.subResource) || request.name != 'a'",
            "request.dryRun == false || request.options.kind != 'UpdateOptions' || !has(request.namespace)",
            "'system:masters' in request.userInfo.groups && !has(request.userInfo.extra)",
            mode="warn",
            timeoutSeconds=12,
        ),
    ]
    on_pods = ["pinned-images", "pod-security", "own-registry"]
    exceptions = [
        {"policy": [*on_pods, "ordered"], "labels": {"debug": "yes"}},
        {"policy": on_pods, "names": ["free-*"], "namespaceSelector": {"tier": "test"}},
        {"policy": on_pods, "workloads": ["Deployment/old"], "namespaces": namespaces},
        {"policy": [*on_pods, "ordered", "fixed"], "users": ["root"], "expires": "2999-01-01"},
        {"policy": on_pods, "groups": ["system:masters"], "expires": "2001-01-01"},
        {"policy": "pinned-images", "serviceAccounts": ["ci/deployer"]},
        {"policy": on_pods, "images": ["vendor.test/meter:1"]},
        {"policy": on_pods, "containers": ["meter"], "images": ["vendor.test/*"]},
        {"policy": "pod-security", "controls": ["host-namespaces"], "labels": {"size": "large"}},
        {"policy": ["replica-limits", "default-labels"], "labels": {"size": "large"}},
    ]
    return json.dumps({"policies": policies, "exceptions": [each | {"reason": "a test"} for each in exceptions]})


def widget_definition():
    definition = crd(GROUP, ("v1", "v2"))
    for version in definition["spec"]["versions"]:
        version["subresources"] = {"status": {}}
    return definition


def any_write(random):
    """Return the user, the method, the path with NAMESPACE in it, and the body."""
    choose, name = random.choice, random.choice(NAMES)
    collection, made, changes = choose([_pod, _pod, _pod, _widget, _widget, _deployment, _other])(random)
    labels = {key: value for key, values in LABELS.items() if (value := choose(values))}
    made["metadata"] |= {"name": name, "labels": labels}
    key, path, roll = choose(list(LABELS)), f"{collection}/{name}", random.random()
    changes += [("", {"metadata": {"labels": {key: choose([*LABELS[key], None])}}})] * 3
    changes += [("", {"metadata": {"labels": {"debug": None}}}), ("", {"metadata": {"finalizers": None}})]
    if roll < 0.3:
        return choose(USERS), "POST", collection, made
    if roll < 0.42:
        return choose(USERS), "DELETE", path, None
    subresource, patch = choose(changes)
    dry_run = "?dryRun=All" if roll > 0.95 else ""
    return choose(USERS), "PATCH", f"{path}/{subresource}".rstrip("/") + dry_run, patch


def _pod(random):
    def container(name):
        context = {"securityContext": {"privileged": True}} if random.random() < 0.15 else {}
        return {"name": name, "image": random.choice(IMAGES), **context}

    def owners():
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": random.choice(OWNERS), "controller": True}
        return random.choice([[owner | {"uid": owner["name"]}], None])

    names = random.choice([["web"], ["web"], ["web", "meter"]])
    made = pod(containers=list(map(container, names)), hostPID=random.random() < 0.2)
    made["metadata"]["ownerReferences"] = owners()
    changes = [
        ("", {"spec": {"containers": [{"name": "web", "image": random.choice(IMAGES)}]}}),
        ("", {"metadata": {"ownerReferences": owners(), "annotations": {"a": random.choice("ab")}}}),
        ("", {"metadata": {"generateName": random.choice(["free-", None])}}),
        ("ephemeralcontainers", {"spec": {"ephemeralContainers": [container(random.choice(["debug", "other"]))]}}),
        ("status", {"metadata": {"labels": {"keep": None}}}),
    ]
    return "/api/v1/namespaces/NAMESPACE/pods", made, changes


def _widget(random):
    version, number = random.choice(["v1", "v2"]), lambda: random.choice(NUMBERS)
    spec = {"a": number(), "b": number(), "deep": {"list": [number()]}} | random.choice([{}, {}, {"old": 1}])
    made = {"apiVersion": f"{GROUP}/{version}", "kind": "Widget", "metadata": {}, "spec": spec}
    changes = [("", {"spec": {key: spec[key]}}) for key in ("a", "b", "deep", "deep")]
    changes += [("", {"metadata": {"finalizers": ["example.com/a"]}}), ("status", {"status": {}})]
    changes += [("", {"metadata": {"finalizers": None}, "spec": {"deep": spec["deep"]}})]
    return f"/apis/{GROUP}/{version}/namespaces/NAMESPACE/widgets", made, changes


def _deployment(random):
    made, count = replicated(random.randint(1, 5)), {"spec": {"replicas": random.randint(1, 6)}}
    image = {"spec": {"containers": [{"name": "web", "image": random.choice(IMAGES)}]}}
    made["spec"]["template"] |= image
    changes = [("", count), ("scale", count), ("scale", count), ("", {"spec": {"template": image}})]
    return "/apis/apps/v1/namespaces/NAMESPACE/deployments", made, changes


def _other(random):
    """Each of these can be written through two APIs."""
    api_version = random.choice(["autoscaling/v1", "autoscaling/v2", "v1", "events.k8s.io/v1"])
    prefix = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    if api_version.startswith("autoscaling"):
        spec = {"maxReplicas": random.randint(3, 6), "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment"}}
        spec["scaleTargetRef"]["name"] = "a"
        made = simple("HorizontalPodAutoscaler", spec=spec) | {"apiVersion": api_version}
        return f"{prefix}/namespaces/NAMESPACE/horizontalpodautoscalers", made, [("", {"spec": spec})]
    about, reason = {"kind": "Pod", "name": "a", "namespace": "NAMESPACE"}, random.choice(["Loud", "Quiet"])
    newer = {"regarding": about, "eventTime": "2030-01-01T00:00:00.000000Z", "reportingController": "a.test/b"}
    fields = {"involvedObject": about} if api_version == "v1" else newer | {"reportingInstance": "a", "action": "a"}
    made = simple("Event", reason=reason, type="Normal", **fields) | {"apiVersion": api_version}
    return f"{prefix}/namespaces/NAMESPACE/events", made, []
