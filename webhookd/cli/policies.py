"""`webhookd policies`"""

import json
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from webhookd.cli import options
from webhookd.errors import WebhookdError
from webhookd.logs import printable


def policies(
    sources: options.Sources = None,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the JSON Schema of a policy file, for editors.")
    ] = False,
    rbac: Annotated[bool, typer.Option("--rbac", help="Print the chart values that grant what they read.")] = False,
) -> None:
    """List what the sources hold, and what the library offers."""
    from webhookd.loading.file_format import BUILT_IN_POLICIES, file_schema
    from webhookd.loading.listing import policy_table
    from webhookd.loading.sources import load
    from webhookd.registration.planning import plan_gates
    from webhookd.tables import table

    if schema:
        print(json.dumps(file_schema(), indent=2))
        return
    if rbac:
        print(_rbac_values(sources), end="")
        return
    if sources:
        policy_set = load(sources)
        print(policy_table(policy_set), end="\n\n")
        plan = plan_gates(policy_set.entries)
        if needs := plan.needs().rows():
            print(table([key.upper() for key in needs[0]], [list(row.values()) for row in needs]), end="\n\n")
        if others := plan.ungated_but_harmless():
            print(table(["UNGATED, BUT FAILS NO WRITE", "WHY"], [list(item) for item in others.items()]), end="\n\n")
        for warning in (*policy_set.mistakes, *policy_set.warnings):
            print(f"warning: {printable(warning)}", file=sys.stderr)
    rows = [
        [use, ", ".join(built_in.parameters), built_in.description.partition("\n")[0]]
        for use, built_in in BUILT_IN_POLICIES.items()
    ]
    print(table(["LIBRARY (USE)", "WITH", "SUMMARY"], rows))


def _rbac_values(sources: list[str] | None) -> str:
    import yaml

    from webhookd.loading.sources import load

    if not sources:
        raise WebhookdError("--rbac: name the policies: a file, a folder or a module")
    with redirect_stdout(sys.stderr):  # a print() in a policy file must not end up in the values
        policy_set = load(sources)
    read = {str(right.as_value()): right.as_value() for right in policy_set.rights}
    values: dict[str, object] = {"rbac": {"read": list(read.values())}}
    if policy_set.conversions:
        values["inject"] = [f"crd/{conversion.name}" for conversion in policy_set.conversions]
    note = "# Add what your leader tasks do under rbac.extraRules.\n" if policy_set.leader_tasks else ""
    # All quoted, since Helm reads `y` or `1e3` as no text.
    return note + yaml.safe_dump(values, default_flow_style=None, default_style='"', sort_keys=False)
