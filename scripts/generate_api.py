"""Write webhookd/kube/resources.json and fields.json: the names, scopes and types of what Kubernetes serves.

Give it api/openapi-spec/swagger.json of each supported Kubernetes version, oldest first:

    python -m scripts.generate_api 1.30.json 1.31.json ...
"""

import json
import re
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "webhookd/kube"
PATH = re.compile(r"/(?:api|apis/([^/]+))/(v\w+)/(namespaces/\{namespace\}/)?(\w+)(?:/\{name\}(?:/(\w+))?)?")
SPECIAL_TYPES = {"Quantity": "quantity", "IntOrString": "int-or-string", "JSONSchemaProps": "any"}
# OpenAPI also calls a field required if Go merely never omits it. So its list is trusted only for these groups.
CHECKED_GROUPS = (
    "core.v1",
    "apps.v1",
    "batch.v1",
    "networking.v1",
    "rbac.v1",
    "policy.v1",
    "autoscaling.v1",
    "autoscaling.v2",
)
NOT_REQUIRED = """
    ControllerRevision.revision Event.involvedObject HTTPHeader.value ISCSIPersistentVolumeSource.lun
    ISCSIVolumeSource.lun LimitRangeSpec.limits PreferredSchedulingTerm.preference SleepAction.seconds Sysctl.value
    HostAlias.ip TopologySelectorLabelRequirement.values
"""
# And these are missing from its list.
REQUIRED = """
    Container.image CronJob.spec DaemonSet.spec Deployment.spec Job.spec JobTemplateSpec.spec Pod.spec
    PodTemplateSpec.spec ReplicaSet.spec ReplicaSetSpec.template Service.spec StatefulSet.spec
    PersistentVolume.spec PersistentVolumeClaim.spec
"""


def writes_in(openapi):
    for path, methods in openapi["paths"].items():
        written = methods.get("post") or methods.get("put") or {}
        if (match := PATH.fullmatch(path)) and (kind := written.get("x-kubernetes-group-version-kind")):
            group, version, namespaced, plural, subresource = match.groups()
            yield group or "", version, bool(namespaced), plural, subresource, kind["kind"]


def resources(specs, earlier):
    """A name keeps its version, which is part of an entry's hash. A new name matches every version."""
    pinned = {(row["group"], row["plural"]): row["version"] for row in earlier}
    rows = {}
    for index, openapi in enumerate(specs):
        for group, version, namespaced, plural, subresource, kind in writes_in(openapi):
            own = {"group": group, "version": pinned.get((group, plural), "*"), "plural": plural, "kind": ""}
            row = rows.setdefault((group, plural), own | {"subresources": [], "versions": [], "always_served": False})
            if subresource:
                row["subresources"] = sorted({*row["subresources"], subresource})
            else:
                row |= {"kind": kind, "namespaced": namespaced, "versions": sorted({*row["versions"], version})}
                row["always_served"] |= index == 0 and version == row["version"]
    # In the earlier order, since a bare name that two groups have means the first.
    return [rows[key] for key in dict.fromkeys([*pinned, *sorted(rows)]) if rows[key]["kind"]]


def short(reference):
    return ".".join(reference.split(".")[-3:])


def type_of(schema, definitions):
    if reference := schema.get("$ref", "").rpartition("/")[2]:
        special = SPECIAL_TYPES.get(reference.rpartition(".")[2])
        target = definitions[reference]
        return special or (short(reference) if "properties" in target else type_of(target, definitions))
    if schema.get("type") == "array":
        return f"[]{type_of(schema['items'], definitions)}"
    if schema.get("format") == "byte":
        return "bytes"
    if "additionalProperties" in schema:
        return f"{{}}{type_of(schema['additionalProperties'], definitions)}"
    return schema["type"] if schema.get("type") in ("string", "integer", "number", "boolean") else "any"


def fields(specs):
    """A field is known if any version has it, and required if all say so."""
    kinds, types, required = {}, {}, {}
    for openapi in specs:
        written = {(group, version, kind) for group, version, _, _, inner, kind in writes_in(openapi) if not inner}
        for reference, schema in (definitions := openapi["definitions"]).items():
            name, own = short(reference), schema.get("properties", {})
            types.setdefault(name, {}).update({key: type_of(inner, definitions) for key, inner in own.items()})
            listed = set(schema.get("required", ()) if name.rpartition(".")[0] in CHECKED_GROUPS else ())
            required[name] = required.get(name, listed) & listed
            for served in schema.get("x-kubernetes-group-version-kind", ()):
                if (served["group"], served["version"], served["kind"]) in written:
                    kinds["{group}/{version}/{kind}".format(**served).lstrip("/")] = name
    reached, waiting = {}, list(kinds.values())
    while waiting:
        if (name := waiting.pop()) in types and name not in reached:
            # A status is written by controllers, and is ignored in a manifest.
            reached[name] = types[name] | ({"status": "any"} if {"kind", "status"} <= types[name].keys() else {})
            waiting += (inner.lstrip("[]{}") for inner in reached[name].values())

    def is_required(name, key):
        group, _, own = name.rpartition(".")
        listed = key in required[name] or (group in CHECKED_GROUPS and f"{own}.{key}" in REQUIRED.split())
        return listed and f"{own}.{key}" not in NOT_REQUIRED.split()

    lists = {name: [key for key in reached[name] if is_required(name, key)] for name in reached}
    return {"kinds": kinds, "types": reached, "required": {name: keys for name, keys in lists.items() if keys}}


def one_line_each(items):
    return ",\n".join(f"{json.dumps(key)}: {json.dumps(items[key])}" for key in sorted(items))


if __name__ == "__main__":
    given = [json.loads(Path(name).read_text()) for name in sys.argv[1:]]
    table = resources(given, json.loads((FOLDER / "resources.json").read_text()))
    (FOLDER / "resources.json").write_text("[\n" + ",\n".join(map(json.dumps, table)) + "\n]\n")
    sections = (f'"{name}": {{\n{one_line_each(items)}\n}}' for name, items in fields(given).items())
    (FOLDER / "fields.json").write_text("{" + ",\n".join(sections) + "}\n")
