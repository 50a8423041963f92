"""`webhookd policies`"""

import json
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from webhookd.cli import options
from webhookd.errors import WebhookdError
from webhookd.logs import printable

if TYPE_CHECKING:
    from webhookd.engine.policy_set import PolicySet


def policies(
    sources: options.Sources = None,
    gates: Annotated[bool, typer.Option("--gates", help="Show each policy's gate in CEL.")] = False,
    library: Annotated[bool, typer.Option("--library", help="List the built-ins too.")] = False,
    output: Annotated[Literal["text", "json"], typer.Option("--output", "-o", help="The format.")] = "text",
    gate_witness: options.GateWitness = "python",
    gate_mutators: options.GateMutators = False,
    gate_native: options.GateNative = False,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the JSON Schema of a policy file, for editors.")
    ] = False,
    rbac: Annotated[bool, typer.Option("--rbac", help="Print the chart values that grant what they read.")] = False,
) -> None:
    """List what the sources hold, and which good writes need a replica. With no source, list the built-ins."""
    from webhookd.loading.file_format import file_schema
    from webhookd.loading.overview import Overview
    from webhookd.loading.sources import load
    from webhookd.registration.registering import ANYWHERE, Placement

    if schema:
        print(json.dumps(file_schema(), indent=2))
        return
    if rbac and not sources:
        raise WebhookdError("--rbac: name the policies: a file, a folder or a module")
    with redirect_stdout(sys.stderr):  # a print() in a policy file must not end up in the output
        policy_set = load(sources or (), takes_sets=True)
    if rbac:
        print(_rbac_values(policy_set), end="")
        return
    placement = Placement(ANYWHERE, (), True, gate_witness, gate_mutators, gate_native)
    overview = Overview(policy_set if sources else None, placement, with_library=library or not sources)
    print(overview.as_json() if output == "json" else overview.as_text(with_cel=gates))
    for warning in (*policy_set.mistakes, *policy_set.warnings):
        print(f"warning: {printable(warning)}", file=sys.stderr)


def _rbac_values(policy_set: "PolicySet") -> str:
    import yaml

    read = {str(right.as_value()): right.as_value() for right in policy_set.rights}
    values: dict[str, object] = {"rbac": {"read": list(read.values())}}
    if policy_set.conversions:
        values["inject"] = [f"crd/{conversion.name}" for conversion in policy_set.conversions]
    note = "# Add what your leader tasks do under rbac.extraRules.\n" if policy_set.leader_tasks else ""
    # All quoted, since Helm reads `y` or `1e3` as no text.
    return note + yaml.safe_dump(values, default_flow_style=None, default_style='"', sort_keys=False)
