"""`webhookd serve`"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from webhookd.cli import options
from webhookd.cli.options import comma_list, duration, flag
from webhookd.errors import WebhookdError
from webhookd.installation.pod import in_pod, pod_namespace
from webhookd.installation.policy_sets import TENANT_RESOURCES
from webhookd.logs import configure_logging, naming_cluster

_PORT = 9443
_AUDITED = "pods,deployments,replicasets,statefulsets,daemonsets,jobs,cronjobs"


def serve(
    sources: options.Sources = None,
    optional_source: Annotated[
        Path | None, flag("--optional-source", "A folder to load too, if it exists. The image sets /policies.")
    ] = None,
    port: Annotated[int, flag("--port", "HTTPS port for reviews.", min=0, max=65535)] = _PORT,
    probe_port: Annotated[int, flag("--probe-port", "HTTP port for probes and metrics.", min=0, max=65535)] = 8080,
    host: Annotated[
        str | None, flag("--host", "Address to listen on. Default: all, or loopback with no cluster.")
    ] = None,
    name: options.Name = "webhookd",
    namespace: options.Namespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    url: options.Url = None,
    clusters: Annotated[
        Path | None, flag("--clusters", "Serve each cluster that this file lists.", metavar="FILE")
    ] = None,
    role: Annotated[Literal["all", "webhook", "leader"], flag("--role", "Answer reviews, lead, or both.")] = "all",
    webhooks: Annotated[bool, flag("--webhooks/--no-webhooks", "Off: only probes and leader tasks.")] = True,
    registration: Annotated[bool, flag("--registration/--no-registration", "Off: write no policy entries.")] = True,
    gates: Annotated[bool, flag("--gates/--no-gates", "Off: every matching write needs a replica.")] = True,
    gate_witness: options.GateWitness = "python",
    gate_mutators: options.GateMutators = False,
    gate_native: options.GateNative = False,
    policy_sets: Annotated[bool, flag("--policy-sets/--no-policy-sets", "Enforce ClusterPolicySets too.")] = False,
    tenants: Annotated[bool, flag("--tenants/--no-tenants", "With --policy-sets: enforce PolicySets too.")] = False,
    tenant_resources: Annotated[
        str, flag("--tenant-resources", "What a PolicySet may judge; comma-separated.")
    ] = TENANT_RESOURCES,
    audit: Annotated[bool, flag("--audit/--no-audit", "Judge what is stored, and write reports.")] = False,
    audit_interval: Annotated[str, flag("--audit-interval", "The time between two audits.")] = "1h",
    audit_resources: Annotated[str, flag("--audit-resources", "What the audit lists; comma-separated.")] = _AUDITED,
    audit_format: Annotated[
        Literal["openreports", "wgpolicy"], flag("--audit-format", "Of the reports.")
    ] = "openreports",
    namespace_owner: Annotated[
        bool, flag("--namespace-owner/--no-namespace-owner", "Delete the configurations with our Namespace.")
    ] = True,
    excluded_namespaces: options.ExcludedNamespaces = options.DEFAULT_EXCLUDED,
    inject: Annotated[
        list[str] | None, flag("--inject", "Keep this object's caBundle. Repeatable.", metavar="KIND/NAME")
    ] = None,
    tls_dir: Annotated[Path | None, flag("--tls-dir", "Serve the tls.crt, tls.key and ca.crt of this folder.")] = None,
    client_ca: Annotated[
        Path | None, flag("--client-ca", "Admit only clients with a certificate from this CA.")
    ] = None,
    ca_lifetime: Annotated[str, flag("--ca-lifetime", "Renewed with a third left.")] = "365d",
    leaf_lifetime: Annotated[str, flag("--leaf-lifetime", "Renewed with a third left.")] = "30d",
    settle_time: Annotated[str, flag("--settle-time", "How long a new CA is trusted before it is used.")] = "2m",
    drain_time: Annotated[str, flag("--drain-time", "How long to keep answering after SIGTERM.")] = "15s",
    lease_duration: Annotated[str, flag("--lease-duration", "How long a dead leader is waited for.")] = "15s",
    worker_threads: Annotated[
        int, flag("--worker-threads", "How many calls of plain `def`s may run at once.", min=1, max=1024)
    ] = 64,
    worker_memory: Annotated[
        str, flag("--worker-memory", "Replace a worker that grows past this; 0 never does.")
    ] = "256Mi",
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], flag("--log-level", "The least to log.")
    ] = "info",
    reload: Annotated[bool, flag("--reload", "Start again when a source changes. Not in a Pod.")] = False,
) -> None:
    """Answer admission reviews, and lead if elected.

    It talks to a cluster only from inside a Pod, or given both --kubeconfig and --url, or --clusters.
    """
    from webhookd.audit.settings import audit_settings
    from webhookd.replica.settings import Settings, Target, check_names, checked_installation, set_rules
    from webhookd.worker.settings import WorkerSettings
    from webhookd.worker.starting import PolicyLoading

    if clusters and (sources or url or kubeconfig or context or port != _PORT):
        raise WebhookdError("with --clusters, give the sources, kubeconfig, url and port in that file, not as flags")
    if clusters and tls_dir:
        raise WebhookdError("--tls-dir would copy one key into every cluster's Secret; with --clusters, leave it out")
    if bool(kubeconfig) != bool(url) and not (url and in_pod()):
        raise WebhookdError(
            "--kubeconfig and --url go together: one reaches the API server, the other lets it reach us"
        )
    if tenants and not policy_sets:
        raise WebhookdError("--tenants goes with --policy-sets")
    if context and not kubeconfig:
        raise WebhookdError("--context goes with --kubeconfig")
    if clusters:
        from webhookd.replica.clusters_file import read_clusters

        targets = read_clusters(clusters, probe_port)
    else:
        optional = [str(optional_source)] if optional_source and os.path.exists(optional_source) else []
        targets = [Target([*(sources or ()), *optional], port, url, kubeconfig, context)]
    clustered = bool(kubeconfig or clusters) or in_pod()
    check_names("--excluded-namespaces", *comma_list(excluded_namespaces))
    log_as_json = clustered and not sys.stderr.isatty()

    def settings_for(target: Target) -> tuple[Settings, WorkerSettings]:
        installation = checked_installation(name, namespace or pod_namespace() or "webhookd", target.url)
        local = not clustered or installation.host in ("localhost", "127.0.0.1")
        interval = duration("--audit-interval", audit_interval) if audit else 0
        never_judged = [installation.namespace, *comma_list(excluded_namespaces)]
        settings = Settings(
            installation=installation,
            clustered=clustered,
            cluster=target.cluster,
            kubeconfig=target.kubeconfig,
            context=target.context,
            host=host or ("127.0.0.1" if local else "::"),
            port=target.port,
            probe_port=probe_port,
            role=role,
            webhooks=webhooks,
            registration=registration,
            gates=gates,
            gate_witness=gate_witness,
            gate_mutators=gate_mutators,
            gate_native=gate_native,
            sets=set_rules(comma_list(tenant_resources) if tenants else None, never_judged) if policy_sets else None,
            audit=audit_settings(interval, comma_list(audit_resources), audit_format) if audit else None,
            namespace_owner=namespace_owner,
            excluded_namespaces=comma_list(excluded_namespaces),
            inject=comma_list(inject),
            tls_dir=tls_dir,
            client_ca=client_ca,
            ca_lifetime=duration("--ca-lifetime", ca_lifetime),
            leaf_lifetime=duration("--leaf-lifetime", leaf_lifetime),
            settle_time=duration("--settle-time", settle_time),
            drain_time=0 if reload else duration("--drain-time", drain_time),
            lease_duration=duration("--lease-duration", lease_duration),
        )
        return settings, WorkerSettings(
            sources=target.sources,
            threads=worker_threads,
            memory_bytes=_memory("--worker-memory", worker_memory),
            log_level=log_level,
            log_as_json=log_as_json,
            may_lead=settings.may_lead,
            kubeconfig=target.kubeconfig,
            context=target.context,
            cluster=target.cluster,
        )

    served = list(map(settings_for, targets))
    configure_logging(log_level, as_json=log_as_json)
    if reload:
        from webhookd.replica.reloading import is_supervised, supervise

        if in_pod():
            raise WebhookdError("--reload is for a laptop; in a cluster, roll out a new version")
        if not is_supervised():
            return supervise([source for target in targets for source in target.sources])
    loading = []
    for settings, worker in served:
        with naming_cluster(settings.cluster):
            loading.append((settings, PolicyLoading(worker)))
    from webhookd.replica.process import run_replicas

    run_replicas(loading)


def _memory(name: str, text: str) -> int:
    from webhookd.kube.quantity import parse_quantity

    with suppress(ValueError):
        if (size := int(parse_quantity(text))) == 0 or 2**20 <= size < 2**60:
            return size
    raise WebhookdError(f"{name}: {text!r} is not an amount of memory; write it like 256Mi or 1Gi, or 0 for no limit")
