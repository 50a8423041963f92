"""`webhookd policies`"""

import json
import sys
from typing import Annotated

import typer

from webhookd.cli import options
from webhookd.logs import printable


def policies(
    sources: options.Sources = None,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the JSON Schema of a policy file, for editors.")
    ] = False,
) -> None:
    """List what the sources hold, and what the library offers."""
    from webhookd.gates.planning import plan_gates
    from webhookd.loading.file_format import BUILT_IN_POLICIES, file_schema
    from webhookd.loading.sources import load
    from webhookd.policy.listing import policy_table
    from webhookd.tables import table

    if schema:
        print(json.dumps(file_schema(), indent=2))
        return
    if sources:
        policy_set = load(sources)
        print(policy_table(policy_set), end="\n\n")
        plan = plan_gates(policy_set)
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
