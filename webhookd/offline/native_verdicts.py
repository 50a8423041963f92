"""Adding what Kubernetes' own policies say to a judgement."""

from webhookd.admission.review import Review
from webhookd.native.admission import Parameters, judge
from webhookd.native.definitions import NativeSet
from webhookd.native.schema import ParamKind
from webhookd.offline.offline_cluster import OfflineCluster
from webhookd.offline.result import Finding, Judgement, PolicyViolation


class NativeJudge:
    def __init__(self, native: NativeSet, cluster: OfflineCluster, *, enforce: bool) -> None:
        self._enforce = enforce
        self._native = native
        self._cluster = cluster
        self._parameters: dict[tuple[str, str], Parameters] = {}

    async def add_to(self, result: Judgement, review: Review) -> None:
        for policy, binding in self._native.bound:
            found = await judge(policy, binding, review, self._cluster, self._parameters_of)
            result.matched |= found.matched
            refusals = [PolicyViolation(policy.name, message, None) for message in found.denials]
            tolerated = [PolicyViolation(policy.name, message, None) for message in (*found.warnings, *found.audited)]
            if self._enforce:
                refusals, tolerated = [*refusals, *tolerated], []
            said = (
                ("enforce", "denied", found.denials),
                ("warn", "warned", found.warnings),
                ("audit", "audited", found.audited),
            )
            result.findings += (
                Finding(policy.name, message, None, mode, "denied" if self._enforce else outcome)
                for mode, outcome, messages in said
                for message in messages
            )
            result.violations = list(dict.fromkeys([*result.violations, *refusals]))
            result.tolerated = list(dict.fromkeys([*result.tolerated, *(() if refusals else tolerated)]))
            result.warnings += (
                f"Validation failed for ValidatingAdmissionPolicy '{policy.name}' "
                f"with binding '{binding.name}': {message}"
                for message in dict.fromkeys(() if self._enforce else found.warnings)
            )
            notes = [f"{policy.name} could not be judged: {doubt}" for doubt in found.doubts]
            notes += (f"audit annotation {policy.name}/{key}: {value}" for key, value in found.annotations)
            result.notes = list(dict.fromkeys([*result.notes, *notes, *found.notes]))
            if refusals:
                result.allowed = False
            elif found.may_deny and result.allowed:
                result.allowed = None

    def _parameters_of(self, kind: ParamKind) -> Parameters:
        if (key := (kind.api_version, kind.kind)) not in self._parameters:
            cluster, sample = self._cluster, {"apiVersion": kind.api_version, "kind": kind.kind}
            objects = [obj for obj in self._native.objects if (obj["apiVersion"], obj["kind"]) == key]
            found = cluster.type_of(sample)
            if found.guessed and not any("namespace" in obj["metadata"] for obj in objects):
                # With no CRD, only the objects themselves say whether their kind has namespaces.
                self._parameters[key] = Parameters(objects, are_namespaced=False, kind_is_known=bool(objects))
            else:
                self._parameters[key] = Parameters(list(map(cluster.looked_up, objects)), found.namespaced)
        return self._parameters[key]
