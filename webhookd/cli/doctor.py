"""`webhookd doctor`"""

from functools import partial
from typing import Annotated

import typer

from webhookd.cli import options
from webhookd.cli.connecting import with_client, with_installation


def doctor(
    every_webhook: Annotated[bool, typer.Option("--all", help="Look at every webhook in the cluster instead.")] = False,
    replica: options.Replicas = None,
    name: options.InstalledName = None,
    namespace: options.Namespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Find why writes fail, and say how to fix it. Exits 1 on a fault."""
    from webhookd.admin.doctor.evidence import examine, examine_every_webhook
    from webhookd.admin.doctor.findings import render_findings

    if every_webhook:
        findings = with_client(kubeconfig, context, examine_every_webhook)
    else:
        findings = with_installation(kubeconfig, context, name, namespace, partial(examine, replica_urls=replica or ()))
    print(render_findings(findings))
    if any(finding.is_fault for finding in findings):
        raise typer.Exit(1)
