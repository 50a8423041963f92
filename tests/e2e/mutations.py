"""Writes that need a mutation, through outages and through changes of the two values."""

from tests.e2e.lab import CHART, POLICIES, WORKLOADS, image_flag
from tests.e2e.outages import lose_replicas
from tests.support.api import pod
from tests.support.reviews import deployment
from tests.support.waiting import eventually

PLAIN, HOST_PID = pod(image="pause"), [pod(image="pause", hostPID=True)]


def deploy(lab, *values):
    policies = f"--set-file=policies.mutators\\.yaml={POLICIES / 'mutators.yaml'}"
    lab.helm("upgrade", "--install", "webhookd", CHART, "--create-namespace", image_flag(lab.image), policies, *values)


def mutated(lab):
    made = lab.api.dry_run(PLAIN, WORKLOADS).body
    assert [one["image"] for key in ("initContainers", "containers") for one in made["spec"][key]] == [
        "localhost/pause"
    ] * 2
    return made | {"metadata": {key: made["metadata"][key] for key in ("name", "labels")}}


def backstop(lab):
    deploy(lab, "--set=gates.mutators=true")
    done = mutated(lab)
    title = "With gates.mutators, needing no change: scaling to zero"
    with lab.writing(title, good=[done], forbidden=HOST_PID, any_refusal=True) as writer:
        scale_to_zero(lab)
        writer.more(200)
        assert "failed calling webhook" in lab.api.dry_run(PLAIN, WORKLOADS).message


def native(lab):
    if not serves_native_mutation(lab):
        return lab.note("SKIPPED native: the cluster does not serve MutatingAdmissionPolicy")
    deploy(lab)
    for title, values in (("on", ["--set=gates.native=true"]), ("off", []), ("on again", ["--set=gates.native=true"])):
        with lab.writing(f"turning gates.native {title}", good=[PLAIN], forbidden=HOST_PID):
            deploy(lab, *values)
            mutated(lab)
    scale_to_zero(lab)
    rolls_out(lab)
    lab.kubectl("scale", "deployment/webhookd", "--replicas=3")
    lab.settle()
    with lab.titled("With gates.native: "):
        lose_replicas(lab, "zero", [PLAIN], HOST_PID)
    eventually(lambda: not native_objects(lab), 90)
    return None


def serves_native_mutation(lab):
    return "mutatingadmissionpolicies" in lab.kubectl("api-resources")


def native_objects(lab, output="name"):
    return lab.kubectl("get", "mutatingadmissionpolicies,mutatingadmissionpolicybindings", "-o", output)


def scale_to_zero(lab):
    lab.kubectl("scale", "deployment/webhookd", "--replicas=0")
    eventually(lambda: not lab.pods(), 90, every=0.5)


def rolls_out(lab):
    workload = deployment(pod(containers=[{"name": "web", "image": "pause", "imagePullPolicy": "IfNotPresent"}]))
    workload["spec"]["replicas"] = 3
    lab.api.create(workload, WORKLOADS)
    try:
        lab.kubectl("-n", WORKLOADS, "rollout", "status", "deployment/web", "--timeout=90s")
        lab.note("with no replica, a Deployment of 3 Pods rolled out, each with its sidecar")
        assert all(one["spec"]["initContainers"] for one in lab.api.get("Pod", "", WORKLOADS)["items"])
    finally:
        lab.api.delete("Deployment", "web", WORKLOADS)
