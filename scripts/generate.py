"""`make generate`: write the files that are derived from others."""

import json

from scripts import (
    generate_built_in_rules,
    generate_decoding,
    generate_library_docs,
    generate_library_index,
    generate_manifest,
    generate_reference,
)
from tests.support.tools import ROOT
from webhookd.loading.file_format import file_schema

GENERATED = {
    "webhookd/library/__init__.py": generate_library_index.generate,
    "helm/webhookd/built-in-rules.yaml": generate_built_in_rules.generate,
    "deploy/webhookd.yaml": generate_manifest.generate,
    "deploy/crds.yaml": (ROOT / "helm/webhookd/charts/policy-set-crds/crds/crds.yaml").read_text,
    "docs/reference/library.md": generate_library_docs.generate,
    "docs/reference/commands.md": generate_reference.commands,
    "docs/reference/values.md": generate_reference.values,
    "docs/reference/metrics.md": generate_reference.metrics,
    "docs/reference/cel.md": generate_reference.cel_functions,
    "docs/policy-file.schema.json": lambda: json.dumps(file_schema(), indent=2) + "\n",
}
# This one needs an API server. tests/cluster/test_decoding.py fails if it is stale.
PROBED = {"webhookd/kube/decoding.json": generate_decoding.generate}

if __name__ == "__main__":
    for path, generate in (PROBED | GENERATED).items():
        (ROOT / path).write_text(generate())
