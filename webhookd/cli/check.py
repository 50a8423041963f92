"""`webhookd check`"""

import sys
import time
from collections.abc import Awaitable
from contextlib import aclosing, redirect_stdout
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from webhookd.cli import options
from webhookd.cli.connecting import with_client
from webhookd.errors import WebhookdError

if TYPE_CHECKING:
    from webhookd.engine.policy_set import PolicySet
    from webhookd.offline.reports import Report

_NOBODY = "webhookd-check"


def check(
    policies: Annotated[
        list[str] | None,
        typer.Option(
            "--policies", "-p", metavar="SOURCE", help="A policy file, folder, module or Helm values file. Repeatable."
        ),
    ] = None,
    manifests: Annotated[
        list[str] | None, typer.Argument(metavar="MANIFEST", help="Files, folders, or - for standard input.")
    ] = None,
    cluster: Annotated[bool, typer.Option("--cluster", help="Judge what is in the cluster now. Read-only.")] = False,
    as_stored: Annotated[bool, typer.Option("--as-stored", help="With --cluster: run no mutator first.")] = False,
    name: Annotated[
        str | None, typer.Option(help="With --cluster and no -p: the installation whose policies to use.")
    ] = None,
    output: Annotated[
        Literal["text", "json", "junit", "sarif"], typer.Option("--output", "-o", help="The format.")
    ] = "text",
    diff: Annotated[bool, typer.Option("--diff", help="Show what the mutators change.")] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Make errors of unknown fields, and of other likely mistakes.")
    ] = False,
    enforce: Annotated[bool, typer.Option("--enforce", help="Judge as if no policy only warned or audited.")] = False,
    outage: Annotated[
        bool, typer.Option("--outage", help="Also fail for a manifest that would not get in with no replica up.")
    ] = False,
    gate_mutators: options.GateMutators = False,
    gate_native: options.GateNative = False,
    offline: Annotated[
        bool, typer.Option("--offline", help="Contact no registry. Signatures then cannot be judged.")
    ] = False,
    skip_others: Annotated[
        bool, typer.Option("--skip-others", help="Skip named files that hold no manifest, as in a folder.")
    ] = False,
    old: Annotated[
        list[str] | None, typer.Option(metavar="MANIFEST", help="The stored objects, for an UPDATE.")
    ] = None,
    operation: Annotated[
        Literal["CREATE", "UPDATE", "DELETE"] | None,
        typer.Option(case_sensitive=False, help="Default: UPDATE if --old holds the object, else CREATE."),
    ] = None,
    user: Annotated[str, typer.Option(help="Who writes.")] = _NOBODY,
    group: Annotated[list[str] | None, typer.Option(help="A group of that user. Repeatable.")] = None,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", help="For manifests with none; with --cluster, the only one to scan."),
    ] = None,
    excluded_namespaces: Annotated[
        str, options.flag("--excluded-namespaces", "Namespaces that are never judged; comma-separated.")
    ] = f"{options.DEFAULT_EXCLUDED},webhookd",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Judge manifests, or a whole cluster, with nothing installed.

    Exits 0 if all pass, 1 on a denial, and 2 if something could not be judged.
    """
    from webhookd.background import run_to_completion
    from webhookd.loading.sources import load
    from webhookd.offline.checking import Scenario, check_files
    from webhookd.offline.manifests import read_inputs
    from webhookd.offline.reports import REPORTS, SummaryReport
    from webhookd.offline.requests import user_named
    from webhookd.registration.registering import ANYWHERE, Placement

    if cluster == bool(manifests):
        raise WebhookdError("give either manifests (- for standard input) or --cluster")
    if cluster and (old or operation or diff or outage):
        raise WebhookdError("--old, --operation, --outage and --diff go with manifests, not with --cluster")
    if not (policies or cluster):
        raise WebhookdError("name the policies with -p; only --cluster can do without")
    if as_stored and not cluster:
        raise WebhookdError("--as-stored goes with --cluster")
    if diff and output != "text":
        raise WebhookdError("--diff goes with the text output; -o json has the patch")
    writer = user_named(user, tuple(group or ()))
    scenario = Scenario(
        writer, namespace or "default", options.comma_list(excluded_namespaces), operation, enforce, as_stored
    )
    scenario = replace(scenario, knows_writer=user != _NOBODY or bool(group))
    if outage:
        scenario = replace(scenario, outage=Placement(ANYWHERE, mutators=gate_mutators, native=gate_native))
    report = (SummaryReport if cluster and output == "text" else REPORTS[output])(show_diff=diff)
    report.is_strict = strict
    with redirect_stdout(sys.stderr):  # a print() in a policy must not break the report
        if policies:
            policy_set = load(policies, offline=True)
        else:
            policy_set, excluded = _installed(kubeconfig, context, name, report)
            scenario = replace(scenario, excluded=excluded)
        report.skipped += (
            exemption.summary for exemption in policy_set.exemptions if exemption.has_expired(time.time())
        )
        report.skipped += policy_set.warnings
        report.doubt(*policy_set.mistakes)
        if policy_set.registries and not offline:
            from webhookd.signatures.verifier import RegistryVerifier

            scenario = replace(scenario, images=RegistryVerifier())

        async def closing_connections(work: Awaitable[None]) -> None:
            async with aclosing(scenario.images):
                await work

        if cluster:
            from webhookd.audit.scan import scan

            with_client(
                kubeconfig,
                context,
                lambda client: closing_connections(
                    scan(client, policy_set, scenario, report, only_namespace=namespace)
                ),
            )
        else:
            inputs = read_inputs(manifests or (), skip_others=skip_others)
            run_to_completion(
                closing_connections(check_files(policy_set, inputs, read_inputs(old or ()), scenario, report))
            )
    if report.in_an_outage:
        report.skipped.append(
            "--outage follows --gate-mutators and --gate-native, and not a values file; "
            "`webhookd policies` with the same flags says why each policy needs a replica"
        )
    report.finish()
    raise typer.Exit(report.exit_code)


def _installed(
    kubeconfig: str | None, context: str | None, name: str | None, report: "Report"
) -> "tuple[PolicySet, list[str]]":
    """Return the installation's policies, and the namespaces that it excludes."""
    from webhookd.admin.installed_policies import installed_policies
    from webhookd.loading.set_files import with_stored_sets
    from webhookd.loading.sources import load
    from webhookd.loading.values_files import as_folder

    installed = with_client(kubeconfig, context, lambda client: installed_policies(client, name))
    files = load([as_folder(installed.files)] if installed.files else [], offline=True)
    policy_set = with_stored_sets(files, installed.sets, installed.set_rules)
    if missing := ", ".join(sorted(installed.registered - {policy.name for policy in policy_set.policies})):
        report.doubt(f"not tried, since they are in the image {installed.image}: {missing}; name them with -p")
    return policy_set, installed.excluded
