"""webhookd/kube/decoding.json: how the real API server decodes each field of each kind that it serves.

Each struct is sent empty, and then with every field zero. The audit log shows each as it was decoded, before any
admission plugin or validation, so no object needs to be valid.
"""

import json
import tempfile
import uuid
from pathlib import Path

from scripts.generate_api import one_line_each, short
from tests.support.api import simple
from tests.support.control_plane import ControlPlane
from tests.support.every_kind import EVERY_API, served_kinds
from tests.support.waiting import eventually
from webhookd.kube.dependent_defaults import FILLERS

SPECIAL_TYPES = {"Quantity": "quantity", "IntOrString": "int-or-string", "Time": "time", "MicroTime": "micro-time"}
SPECIAL_TYPES |= {f"JSONSchemaPropsOr{other}": "schema-or-else" for other in ("Array", "Bool", "StringArray")}
ZEROS = {"string": "", "bytes": "", "integer": 0, "number": 0, "boolean": False}
ABSENT = object()
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Request", "users": ["admin"], "verbs": ["create"]}],
}


class Prober:
    def __init__(self, plane, log):
        self.types = {}
        self._api, self._log, self._unread = plane.api, log, ""
        self._openapi = plane.api.must("GET", "/openapi/v2")
        plane.api.create(simple("ServiceAccount", "default"), "default")  # without it, each Pod waits for one
        self.kinds = {f"{kind.api_version}/{kind.kind}": self._kind(kind) for kind in served_kinds(self._openapi)}

    def _kind(self, kind):
        reply = self._api.call("POST", kind.path("default") + "?dryRun=All", kind.sample())
        # These two need a Pod that is stored.
        assert reply.ok or kind.kind in ("Binding", "PodCertificateRequest"), reply.message
        given = reply.body["metadata"]  # one with no uid is never stored
        stamps = [key for key in ("uid", "creationTimestamp", "generation") if key in given and "uid" in given]
        return {"type": self._struct(kind, kind.definition, (), set(), set())[0], "stamps": stamps}

    def _struct(self, kind, reference, path, filled_by_hand, enclosing):
        """Return the name of the type that the struct at `path` behaves as, and what an empty one becomes."""
        name = short(reference)
        if name in enclosing:
            return name, None
        filled_by_hand = filled_by_hand | set(FILLERS[name].paths if name in FILLERS else ())
        empty = self._decoded(kind, path, {}) or {}
        fields, absent = {}, {}
        for field, schema in self._openapi["definitions"][reference]["properties"].items():
            prefix, inner = self._type_of(schema)
            default = empty.get(field, ABSENT)
            if inner in self._openapi["definitions"]:
                below = {rest for head, _, rest in (one.partition(".") for one in filled_by_hand) if head == field}
                inner, its_empty = self._struct(kind, inner, (*path, (field, prefix)), below, enclosing | {name})
                default = {} if default == its_empty and its_empty is not None else default
            elif inner == "quantity":
                sent = {field: wrapped("1u", prefix)}
                is_rounded = (self._decoded(kind, path, sent) or {}).get(field) == wrapped("1m", prefix)
                inner = "rounded-quantity" if is_rounded else inner
            fields[field] = prefix + inner
            if default is not ABSENT and field not in filled_by_hand and (path or field not in ("apiVersion", "kind")):
                absent[field] = default
        return self._named(name, {"fields": fields, "absent": absent, "kept": self._kept(kind, path, fields)}), empty

    def _kept(self, kind, path, fields):
        zeros = {
            field: json.loads(inner[:2]) if inner[0] in "[{" else ZEROS.get(inner) for field, inner in fields.items()
        }
        zeros = {field: zero for field, zero in zeros.items() if zero is not None}
        decoded = self._decoded(kind, path, zeros) or {}
        return [field for field in fields if field not in zeros or decoded.get(field, ABSENT) == zeros[field]]

    def _type_of(self, schema):
        """Return `[]` or `{}` for each list or map around it, and a scalar's type or a struct's definition."""
        if reference := schema.get("$ref", "").rpartition("/")[2]:
            target, special = self._openapi["definitions"][reference], SPECIAL_TYPES.get(reference.rpartition(".")[2])
            return ("", special or reference) if special or "properties" in target else self._type_of(target)
        if inner := schema.get("items") or schema.get("additionalProperties"):
            prefix, name = self._type_of(inner)
            return ("[]" if "items" in schema else "{}") + prefix, name
        return "", "bytes" if schema.get("format") == "byte" else schema["type"] if schema.get(
            "type"
        ) in ZEROS else "any"

    def _named(self, name, struct):
        struct = {key: value for key, value in struct.items() if value}
        variants = (name if number == 1 else f"{name}#{number}" for number in range(1, 100))
        return next(variant for variant in variants if self.types.setdefault(variant, struct) == struct)

    def _decoded(self, kind, path, value):
        """Return None if the API server drops the struct at `path`."""
        for field, prefix in reversed(path):
            value = {field: wrapped(value, prefix)}
        audit_id, body = str(uuid.uuid4()), value | {"apiVersion": kind.api_version, "kind": kind.kind}
        reply = self._api.call("POST", kind.path("default") + "?dryRun=All", body, {"Audit-ID": audit_id})
        event = json.loads(eventually(lambda: self._line_with(audit_id), every=0.001))
        assert "requestObject" in event, (body, reply.message)
        found = event["requestObject"]
        for field, prefix in path:
            found = (found or {}).get(field)
            for opening in prefix[::2] if found else "":
                found = found[0 if opening == "[" else "key"]
        return found

    def _line_with(self, audit_id):
        *lines, self._unread = (self._unread + self._log.read()).split("\n")
        return next((line for line in lines if audit_id in line), None)


def wrapped(value, prefix):
    for opening in reversed(prefix[::2]):
        value = [value] if opening == "[" else {"key": value}
    return value


def generate():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "audit.json").write_text(json.dumps(AUDIT_POLICY))
        (folder / "audit.log").touch()
        flags = ("--audit-policy-file=audit.json", "--audit-log-path=audit.log", "--audit-log-maxsize=2000")
        with ControlPlane(folder, *EVERY_API, *flags) as plane, open(folder / "audit.log") as log:
            prober = Prober(plane, log)
            version = "{major}.{minor}".format(**plane.api.must("GET", "/version"))
    sections = (
        f'"{name}": {{\n{one_line_each(items)}\n}}'
        for name, items in (("kinds", prober.kinds), ("types", prober.types))
    )
    return f'{{"kubernetes": "{version}",\n' + ",\n".join(sections) + "}\n"
