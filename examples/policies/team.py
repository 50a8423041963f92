"""A validator and a mutator."""

from webhookd import AdmissionRequest, Violation, mutate, validate


@validate("pods")
def team_label(request: AdmissionRequest):
    """Every Pod names the team that owns it."""
    if "team" not in request.labels:
        yield Violation("add a team label", field="metadata.labels")


@mutate("pods", object_selector={"tier": "batch"})
def spot(request: AdmissionRequest):
    """Batch Pods run on spot capacity."""
    request.object["spec"].setdefault("nodeSelector", {})["capacity"] = "spot"
