"""CRDs for the reports. REPORT_CRDS may name a folder with the projects' own files, which are then used instead."""

import os
from pathlib import Path

import yaml

from tests.support.api import simple
from tests.support.waiting import eventually
from webhookd.audit.report_format import FORMATS

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def having(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


RESULT = having(
    ["policy"],
    **dict.fromkeys(("policy", "source", "message", "category"), TEXT),
    severity={"type": "string", "enum": ["critical", "high", "low", "medium", "info"]},
    result={"type": "string", "enum": ["pass", "fail", "warn", "error", "skip"]},
    timestamp=having(["seconds", "nanos"], seconds=NUMBER, nanos=NUMBER),
    properties={"type": "object", "additionalProperties": TEXT},
    resources={
        "type": "array",
        "items": having(**dict.fromkeys(("apiVersion", "kind", "name", "namespace", "uid"), TEXT)),
    },
)
SCHEMA = having(
    summary=having(**dict.fromkeys(RESULT["properties"]["result"]["enum"], NUMBER)),
    results={"type": "array", "items": RESULT},
)


def install_report_crds(api, name):
    own = FORMATS[name]
    for namespace in ("any", ""):
        plural = own.ref("", namespace).plural
        version = {"name": own.version, "served": True, "storage": True, "schema": {"openAPIV3Schema": SCHEMA}}
        spec = {"group": own.group, "scope": "Namespaced" if namespace else "Cluster", "versions": [version]}
        definition = simple(
            "CustomResourceDefinition",
            f"{plural}.{own.group}",
            spec=spec | {"names": {"plural": plural, "kind": own.kind_in(namespace)}},
        )
        if folder := os.environ.get("REPORT_CRDS"):
            definition = yaml.safe_load(Path(folder, f"{own.group}_{plural}.yaml").read_text())
        if not api.get("CustomResourceDefinition", definition["metadata"]["name"]):
            api.create(definition)
        eventually(lambda plural=plural: plural in str(api.call("GET", f"/apis/{own.group}/{own.version}").body))
