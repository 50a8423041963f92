"""`webhookd render`"""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from webhookd.cli import options
from webhookd.errors import WebhookdError


def render(
    sources: options.Sources = None,
    name: options.Name = "webhookd",
    namespace: options.Namespace = "webhookd",
    url: options.Url = None,
    excluded_namespaces: options.ExcludedNamespaces = options.DEFAULT_EXCLUDED,
    gates: Annotated[
        bool, typer.Option("--gates", help="Add the gates. One that is older than its policies lets writes past them.")
    ] = False,
    gate_witness: options.GateWitness = "python",
    gate_mutators: options.GateMutators = False,
) -> None:
    """Print the policies' webhook configurations, to apply yourself."""
    import yaml

    from webhookd.installation.names import CONFIGURATION_KINDS
    from webhookd.loading.sources import load
    from webhookd.registration.fitting import with_gates
    from webhookd.registration.registering import Placement, register
    from webhookd.registration.size import size_problem
    from webhookd.replica.settings import check_names, checked_installation

    if not sources:
        raise WebhookdError("name the policies to render: a file, a folder or a module")
    installation, excluded = checked_installation(name, namespace or "", url), options.comma_list(excluded_namespaces)
    check_names("--excluded-namespaces", *excluded)
    with redirect_stdout(sys.stderr):  # a print() in a policy file must not end up in the manifest
        policy_set = load(sources)
    webhooks = with_gates(
        *register(policy_set.entries, Placement(installation, excluded, gates, gate_witness, gate_mutators))
    )
    for problem in filter(None, map(size_problem, webhooks.values())):
        print(f"warning: {problem}", file=sys.stderr)
    configurations = [
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": f"{name}-static"},
            "webhooks": webhooks[verb],
        }
        for verb, kind in CONFIGURATION_KINDS.items()
    ]
    inject = ",".join(f"{kind}/{name}-static" for kind in CONFIGURATION_KINDS.values())
    print(f"# Install the chart with:\n#   --set registration.enabled=false --set 'inject={{{inject}}}'")
    print(yaml.safe_dump_all(configurations, sort_keys=False, explicit_start=True, width=4096), end="")
