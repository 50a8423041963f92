"""`webhookd import`"""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from webhookd.cli import options
from webhookd.cli.connecting import with_client
from webhookd.errors import WebhookdError
from webhookd.installation.names import DEFAULT_EXCLUDED_NAMESPACES
from webhookd.logs import printable

if TYPE_CHECKING:
    from webhookd.importing.importer import Imported

_ALWAYS = (
    f"webhookd never judges its own namespace, nor by default {' and '.join(DEFAULT_EXCLUDED_NAMESPACES)}. "
    "What the old controller's own settings leave out or switch off is not carried over."
)


def import_policies(
    sources: Annotated[
        list[str] | None, typer.Argument(help="Files, folders or -. Give custom kinds' CRDs too.")
    ] = None,
    cluster: Annotated[bool, typer.Option("--cluster", help="Read what is installed now.")] = False,
    as_objects: Annotated[bool, typer.Option("--as-objects", help="Write ClusterPolicySets.")] = False,
    audit: Annotated[bool, typer.Option("--audit", help="Write every policy with `mode: audit`.")] = False,
    workloads: Annotated[
        Literal["enforce", "warn"],
        typer.Option(help="For a workload whose Pods break a rule that Kyverno copied to it."),
    ] = "enforce",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Translate Kyverno's and Gatekeeper's policies. Exits 1 if some are left out."""
    from webhookd.importing import writing
    from webhookd.importing.importer import import_objects
    from webhookd.importing.sources import read_cluster, read_files

    if bool(sources) == cluster:
        raise WebhookdError("give files, folders or -, or else --cluster")
    found = list(read_files(sources)) if sources else with_client(kubeconfig, context, read_cluster)
    result = import_objects(found, workloads)
    if not (result.came_over or result.left_out):
        where = ", ".join(sources or ["the cluster"])
        raise WebhookdError(f"{where}: no policy of Kyverno's and no constraint of Gatekeeper's was found")
    for policy in result.policies if audit else ():
        policy["mode"] = "audit"
    if result.policies:
        text = (writing.as_objects if as_objects else writing.as_file)(result.policies, result.exceptions)
        sys.stdout.buffer.write(text.encode())
    _report(result)
    raise typer.Exit(1 if result.left_out else 0)


def _report(result: "Imported") -> None:
    lines = []
    for found, refusal in result.left_out:
        lines += [f"left out: {found}: {refusal}", *([f"  nearest: {refusal.instead}"] if refusal.instead else ())]
    for how, affected in result.differences.items():
        names = [one.key for one in affected]
        lines += [f"differs: {how}", f"  in {', '.join(names)}"]
    lines += [f"differs: {_ALWAYS}"] if result.policies else []
    lines.append(f"{len(result.came_over)} came over, {len(result.left_out)} left out")
    print(*map(printable, lines), sep="\n", file=sys.stderr)
