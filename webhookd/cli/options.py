"""Flags that several commands share. Each is also the variable WEBHOOKD_<FLAG>."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import typer

from webhookd.errors import WebhookdError
from webhookd.installation.names import DEFAULT_EXCLUDED_NAMESPACES
from webhookd.timestamps import parse_duration


def flag(name: str, meaning: str, *short: str, **options: Any) -> Any:
    variable = "WEBHOOKD_" + name.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return typer.Option(name, *short, help=meaning, envvar=variable, **options)


Sources = Annotated[
    list[str] | None,
    typer.Argument(metavar="SOURCE", envvar="WEBHOOKD_SOURCES", help="Policy files, folders or modules."),
]
Name = Annotated[str, flag("--name", "The installation's name.")]
InstalledName = Annotated[
    str | None, flag("--name", "The installation's name. Default: webhookd, or else the only one there is.")
]
Namespace = Annotated[str | None, flag("--namespace", "The installation's namespace.", "-n")]
Kubeconfig = Annotated[str | None, flag("--kubeconfig", "A kubeconfig file.", metavar="FILE")]
Context = Annotated[str | None, flag("--context", "A context of the kubeconfig.")]
Url = Annotated[str | None, flag("--url", "Where the API server reaches replicas that run outside the cluster.")]
Replicas = Annotated[
    list[str] | None,
    flag("--replica", "The probe address of a replica outside the cluster. Repeatable.", metavar="http://HOST:PORT"),
]
GateWitness = Annotated[
    Literal["python", "all", "none"], flag("--gate-witness", "Whose gates a live replica still checks.")
]
GateMutators = Annotated[
    bool, flag("--gate-mutators/--no-gate-mutators", "A write that needs no change needs no replica.")
]
GateNative = Annotated[
    bool, flag("--gate-native/--no-gate-native", "The API server makes the declarative mutations itself.")
]
ExcludedNamespaces = Annotated[
    str, flag("--excluded-namespaces", "Namespaces that are never judged, beside our own; comma-separated.")
]
DEFAULT_EXCLUDED = ",".join(DEFAULT_EXCLUDED_NAMESPACES)


def duration(name: str, text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise WebhookdError(f"{name}: {error}") from None


def comma_list(texts: str | Sequence[str] | None) -> tuple[str, ...]:
    joined = texts if isinstance(texts, str) else ",".join(texts or ())
    return tuple(filter(None, map(str.strip, joined.split(","))))
