"""The findings of one namespace, each listed once under the object's top owner, such as a Deployment. Pure."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from webhookd.engine.workload_pods import place_of
from webhookd.kube.objects import Object, metadata_of
from webhookd.kube.workloads import Workload
from webhookd.offline.result import Finding, Judgement

_RESULTS = {
    "denied": "fail",
    "audited": "fail",
    "warned": "warn",
    "missed": "warn",
    "excepted": "skip",
    "error": "error",
    "timeout": "error",
}
_TOKEN_VOLUME = re.compile(r"kube-api-access-\w{5}")
_MAX_MESSAGE_LENGTH = 500
# A controller makes many of these, all alike.
_INTERCHANGEABLE = ("Pod", "ReplicaSet", "Job")


class Subject(NamedTuple):
    apiVersion: str
    kind: str
    name: str
    uid: str


class Filed(NamedTuple):
    policy: str
    subject: Subject
    found_in: str  # the kind that has the field, `Pod` for a template too; `Kind/name` for one that the subject owns
    field: str
    result: str  # fail, warn, error, or skip for an exception
    mode: str
    message: str

    @property
    def kind(self) -> str:
        return self.found_in.partition("/")[0]

    @property
    def identity(self) -> str:
        """With no field, only the message tells two violations apart."""
        parts = "\0".join([self.subject.uid, self.policy, self.found_in, self.field or self.message, self.result])
        return hashlib.sha256(parts.encode()).hexdigest()[:16]


@dataclass
class Findings:
    passed: int = 0
    undecided: int = 0
    gate_faults: Counter[str] = field(default_factory=Counter)
    timeouts: Counter[str] = field(default_factory=Counter)
    _found: set[Filed] = field(default_factory=set)
    _owners: dict[str, Subject] = field(default_factory=dict)  # by the uid of what they control

    def note_owner(self, obj: Object) -> Subject:
        """Return its controller, or itself."""
        metadata = metadata_of(obj)
        owners = (owner for owner in metadata.get("ownerReferences") or () if owner.get("controller"))
        if not (owner := next(owners, None)):
            return Subject(obj["apiVersion"], obj["kind"], metadata["name"], metadata.get("uid", ""))
        subject = Subject(*(owner[key] for key in Subject._fields))
        if obj["kind"] != "Pod":  # there are many, and they own nothing that matters here
            self._owners[metadata["uid"]] = subject
        return subject

    def add(self, obj: Object, judged: Judgement, workload: Workload | None) -> None:
        subject = self.note_owner(obj)
        found = [finding for finding in judged.findings if finding.policy not in judged.undecided]
        self.passed += judged.matched and not found
        self.undecided += len(judged.undecided)
        self.gate_faults.update(policy for policy, _ in judged.gate_faults)
        self.timeouts.update({finding.policy for finding in found if finding.result == "timeout"})
        self._found.update(_filed(finding, subject, obj, workload) for finding in found)

    def filed(self) -> list[Filed]:
        """Of those with one identity, the first by message stands for all."""
        under_top = sorted(found._replace(subject=self._top_of(found.subject)) for found in self._found)
        return list({found.identity: found for found in reversed(under_top)}.values())[::-1]

    def _top_of(self, subject: Subject) -> Subject:
        seen = {subject.uid}
        while (owner := self._owners.get(subject.uid)) and owner.uid not in seen:
            seen.add((subject := owner).uid)
        return subject


def _filed(finding: Finding, subject: Subject, obj: Object, workload: Workload | None) -> Filed:
    """Leave out whatever differs between the Pods of one controller, so that their coming and going changes nothing."""
    place, found_in, message, metadata = finding.field or "", obj["kind"], finding.message, metadata_of(obj)
    if workload and finding.is_about_template:
        found_in = "Pod"
        place = place_of(place.removeprefix(workload.template_path).lstrip("."), workload.template(obj) or {})
        message = re.sub(rf"{re.escape(metadata['name'][:50])}([\w.-]*xxxxx|-\d+\b)", "POD", message)
    elif found_in == "Pod":
        place = _TOKEN_VOLUME.sub("kube-api-access", place_of(place, obj))
        message = message if subject.kind == "Pod" else message.replace(metadata["name"], "POD")
    elif found_in in _INTERCHANGEABLE and subject.uid != metadata.get("uid"):
        message = message.replace(metadata["name"], found_in.upper())
    elif subject.uid != metadata.get("uid"):
        found_in += f"/{metadata['name']}"
    if (obj["apiVersion"], obj["kind"]) == ("v1", "Secret"):
        message = ""  # it could quote the data
    return Filed(
        finding.policy, subject, found_in, place, _RESULTS[finding.result], finding.mode, message[:_MAX_MESSAGE_LENGTH]
    )
