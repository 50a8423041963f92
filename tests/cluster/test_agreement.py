"""Our answers beside the real API server's, on generated input."""

import json
import random
import re
from collections import Counter

import jsonpatch
import yaml

from tests.support.api import pod, simple
from tests.support.generate import varied_pod
from tests.support.process import forked_webhookd
from tests.support.reviews import ask, deployment, engine_of, review
from tests.support.scale import scaled
from tests.support.tools import ROOT
from webhookd.cluster.references import Ref
from webhookd.kube.builtin_resources import BUILT_INS
from webhookd.library import parse_quantity, pod_security
from webhookd.library.pod_security_standards import RESTRICTED

# How the API server words each control.
REASONS = {
    "host-process": "hostProcess",
    "host-namespaces": "host namespaces",
    "privileged": "privileged",
    "capabilities": "(non-default|unrestricted) capabilities",
    "host-path-volumes": "hostPath volumes",
    "host-ports": "hostPort",
    "host-probes": "probe or lifecycle host",
    "apparmor": "forbidden AppArmor profiles?",
    "selinux": "seLinuxOptions",
    "proc-mount": "procMount",
    "seccomp": "seccompProfile",
    "sysctls": "forbidden sysctls",
    "volume-types": "restricted volume types?",
    "privilege-escalation": "allowPrivilegeEscalation != false",
    "run-as-non-root": "runAsNonRoot != true",
    "run-as-user": "runAsUser=0",
}


def minor_of(plane):
    return int(plane.api.must("GET", "/version")["gitVersion"].split(".")[1])


def test_pod_security_agrees_with_the_api_servers_own(plane, figure):
    """A namespace that only warns gives back both the stored Pod and the verdict, control by control."""
    seeded, settings = random.Random(6), []
    for level in ("baseline", "restricted"):
        for version in (f"v1.{minor}" for minor in range(30, minor_of(plane) + 1)):
            labels = {"pod-security.kubernetes.io/warn": level, "pod-security.kubernetes.io/warn-version": version}
            settings.append((plane.new_namespace(labels), engine_of(pod_security(level=level, version=version)), level))
    failures, compared, pods = Counter(), 0, scaled(600, 5000)
    for number in range(pods):
        generated = varied_pod(seeded)
        for namespace, engine, level in scaled([settings[number % len(settings)]], settings):
            reply = plane.api.dry_run(generated, namespace)
            assert reply.ok, reply.message
            said = "".join(each for each in reply.warnings if "would violate" in each)
            theirs = {control for control, words in REASONS.items() if re.search(rf"(: |, ){words} \(", said)}
            message = ask(engine, review(reply.body)).get("status", {}).get("message", "")
            ours = set(re.findall(r"\(([a-z-]+)\)$", message, re.MULTILINE))
            assert bool(message) == bool(said), (generated, said, message)
            assert ours - ({"host-path-volumes"} if level == "restricted" else set()) == theirs, (generated, said)
            failures.update(theirs)
            compared += 1
    known = RESTRICTED.keys() - ({"host-probes"} if minor_of(plane) < 34 else set())
    known -= {"proc-mount"} if minor_of(plane) < 33 else set()  # the field is dropped without its feature gate
    assert all(0 < failures[control] < compared for control in known), failures
    figure(f"pod-security: {pods} Pods, {compared} verdicts; the rarest control failed {min(failures.values())} times")


def test_quantities_agree(plane, figure):
    seeded, namespace = random.Random(7), plane.new_namespace()
    numbers = [
        "0",
        "1",
        "12",
        "007",
        "1.5",
        ".5",
        "5.",
        "0.0000000001",
        "9223372036854775807",
        "1.2.3",
        "1,5",
        "1_0",
        "",
        ".",
    ]
    suffixes = [
        "",
        "m",
        "k",
        "K",
        "M",
        "Mi",
        "mi",
        "G",
        "GB",
        "Gi",
        "Ki",
        "E",
        "Ei",
        "n",
        "u",
        "P",
        "i",
        " Gi",
        "e3",
        "E-2",
        "e+1",
        "e",
        "e1.5",
    ]
    texts = {seeded.choice(["", "", "+", " "]) + number + suffix for number in numbers for suffix in suffixes}
    texts |= {
        f"{seeded.randrange(10**6) / 10 ** seeded.randrange(4)}{seeded.choice(suffixes)}"
        for _ in range(scaled(200, 3000))
    }
    digitless = 0
    for text in sorted(texts):
        reply = plane.api.dry_run(
            simple("LimitRange", spec={"limits": [{"type": "Pod", "max": {"example.com/x": text}}]}), namespace
        )
        try:
            ours = parse_quantity(text)
        except ValueError:
            # The documented difference: the API server reads a number with no digit as zero.
            assert not reply.ok or not re.match(r"[ +]*\.?\d", text), text
            digitless += reply.ok
            continue
        assert reply.ok, text
        if ours < 2**63:
            stored = parse_quantity(reply.body["spec"]["limits"][0]["max"]["example.com/x"])
            assert 0 <= stored - ours < parse_quantity("1m"), text  # a resource list is rounded up to thousandths
    figure(f"parse_quantity: {len(texts)} strings, of which {digitless} with no digit differ")


def test_the_table_of_built_in_resources_matches_discovery(plane):
    checked = 0
    for built_in in BUILT_INS:
        listed = plane.api.call("GET", Ref(built_in.group, built_in.version.replace("*", "v1"), "").path).body
        served = {each["name"]: each for each in listed.get("resources", ())}
        if own := served.get(built_in.plural):
            assert (own["kind"], own["namespaced"]) == (built_in.kind, built_in.namespaced)
            subresources = {name.partition("/")[2] for name in served if name.startswith(f"{built_in.plural}/")}
            assert subresources - {"log"} <= set(built_in.subresources), built_in
            checked += 1
    assert checked >= sum(built_in.always_served for built_in in BUILT_INS) > 40


def test_check_gives_the_clusters_verdicts_and_changes(site, tmp_path, figure):
    sources = [ROOT / "tests/fixtures/every-built-in.yaml", ROOT / "examples/policies"]
    site.start(*sources, count=1)
    site.api.create(simple("ServiceAccount", "default", automountServiceAccountToken=False), site.namespace)
    uses = [each["use"] for each in yaml.safe_load(sources[0].read_text())["policies"]]
    seeded, pods, manifests = random.Random(8), [], []
    for number in range(scaled(150, 2000)):
        generated = varied_pod(seeded)
        generated["metadata"]["name"] = f"web-{number}"
        generated["metadata"]["labels"] |= dict.fromkeys(seeded.sample(uses, seeded.randint(1, 4)), "true")
        if "os" in generated["spec"]:  # the sidecar's Linux settings would make a Windows Pod invalid
            generated["metadata"]["labels"].pop("inject-container", None)
        kind = seeded.choice([None] * 5 + ["Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"])
        pods.append(generated)
        manifests.append(deployment(generated, f"web-{number}", kind) if kind else generated)
    (tmp_path / "all.json").write_text(json.dumps(manifests))
    done = forked_webhookd(
        "check", *(f"-p{each}" for each in sources), tmp_path / "all.json", "-n", site.workloads, "-o", "json"
    )
    results, refusers = json.loads(done.stdout)["results"], Counter()
    for generated, manifest, result in zip(pods, manifests, results, strict=True):
        reply = site.write(generated)
        assert reply.status == (201 if result["allowed"] else 403), (generated, result, reply.message)
        if not reply.ok:
            # The API server shows one entry's refusal, of several that it called at once.
            theirs = set(re.findall(r"(?:request: |\n- )([a-z-]+): ", reply.message))
            assert theirs <= {each["policy"] for each in result["violations"]}, reply.message
            refusers.update(theirs)
        elif manifest is generated:
            unjudged = site.api.dry_run(generated, site.namespace).body
            assert essentials(
                site.api.dry_run(jsonpatch.apply_patch(unjudged, result["patch"]), site.namespace).body
            ) == essentials(reply.body)
    assert refusers.keys() >= {*uses[:5], "baseline", "team-label"}
    figure(f"check and the API server agree on {len(results)} manifests, {sum(refusers.values())} refusals")


def essentials(stored):
    return stored["spec"], stored["metadata"].get("labels"), stored["metadata"].get("annotations")


def test_check_cluster_sums_up_and_skips_what_it_may_not_list(site, tmp_path):
    for number in range(300):
        site.api.create(pod(f"web-{number}", {"team": "shop"} if number % 3 else {}), site.workloads)
    site.api.create(deployment(pod()), site.workloads)
    command = ["check", "--cluster", "-p", ROOT / "examples/policies/team.py", "-n", site.workloads]
    done = forked_webhookd(*command, f"--kubeconfig={site.plane.kubeconfig}")
    assert done.returncode == 1
    assert re.search(rf"team-label +{site.workloads} +denied +101 +Pod web-0", done.stdout)
    assert done.stdout.endswith("200 passed, 101 denied\n")
    rules = [{"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["list"]}]
    site.api.patch("ClusterRole", site.name, "", {"rules": rules})
    limited = site.plane.write_kubeconfig(tmp_path / "limited", {"tokenFile": str(site.token_file)})
    done = forked_webhookd(*command, f"--kubeconfig={limited}")
    assert done.stdout.endswith("0 passed, 1 denied\n")
    assert "skipped pods: forbidden: grant the verb list on pods" in done.stderr
