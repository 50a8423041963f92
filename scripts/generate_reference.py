"""The pages of docs/reference that follow from the commands, the chart, the metrics and CEL's table of functions."""

import inspect
import re
from collections import defaultdict

import typer
import yaml

from tests.support.tools import ROOT
from webhookd.cel import libraries  # noqa: F401  (importing it fills the tables)
from webhookd.cel.macros import MACROS
from webhookd.cel.overloads import FUNCTIONS, METHODS
from webhookd.cli.main import app
from webhookd.installation.status import AuditStatus, LeafStatus, ReplicaStatus
from webhookd.server.metrics import Metrics, Tally

CHART = ROOT / "helm/webhookd"


def page(source, title, *parts):
    return "\n\n".join([f"<!-- Generated from {source} by `make generate`. Do not edit. -->\n# {title}", *parts]) + "\n"


def table(headings, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))


def code(*words):
    return ", ".join(f"`{word}`" for word in words if word)


def commands():
    sections = []
    for name, command in typer.main.get_command(app).commands.items():
        rows = map(_parameter, command.params)
        sections += [
            f"## {name}",
            inspect.cleandoc(command.help),
            table(["Flag or argument", "Default", "Variable", "Meaning"], rows),
        ]
    opening = "A flag wins over its environment variable. Each command also has `--help`:"
    return page("webhookd/cli", "Commands", opening, "```sh\nwebhookd check --help\n```", *sections)


def _parameter(parameter):
    is_argument = parameter.param_type_name == "argument"
    names = [parameter.metavar or parameter.name.upper()] if is_argument else parameter.opts + parameter.secondary_opts
    default = "on" if parameter.default is True else code(parameter.default)
    choices = getattr(parameter.type, "choices", ())
    meaning = parameter.help + (f" One of {code(*choices)}." if choices else "")
    return [code(*names), default, code(parameter.envvar), meaning]


def values():
    text = (CHART / "values.yaml").read_text()
    items = "\n".join(_values_in(yaml.compose(text), text.splitlines()))
    opening = (
        "Give a value to Helm as `--set audit.enabled=true`, or in a file with `-f`. Each is shown with its default."
    )
    return page("helm/webhookd/values.yaml", "Chart values", opening, items)


def _values_in(mapping, lines, prefix=""):
    """A value's description is the comment above it, and the one beside it."""
    for key, value in mapping.value:
        at = key.start_mark.line
        is_group = isinstance(value, yaml.MappingNode) and not value.flow_style
        end = key.end_mark.column if is_group else value.end_mark.column
        comments = [lines[at][end:].partition("# ")[2]]
        above = at - 1
        while above >= 0 and lines[above].lstrip().startswith("#"):
            comments.insert(0, lines[above].lstrip("# "))
            above -= 1
        said = " ".join(filter(None, comments))
        name = prefix + key.value
        shown = name if is_group else f"{name}: {lines[at][value.start_mark.column : end]}"
        if said or not is_group:
            yield f"- `{shown}`" + (f"<br>{said.replace(chr(92), '&#92;')}" if said else "")
        if is_group:
            yield from _values_in(value, lines, f"{name}.")


def metrics():
    # A leader with every feature on has every metric.
    status = ReplicaStatus(state="enforcing", canary=True, leaf=LeafStatus(), audit=AuditStatus(), sets={})
    rows = [
        [code(each.name + "_total" * (each.type == "counter")), each.type, code(*each._labelnames), each.documentation]
        for each in Metrics({"": (Tally([]), lambda: status)}).collect()
    ]
    (group,) = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
    alerts = [
        [code(rule["alert"]), rule["labels"]["severity"], rule.get("for", ""), _summary(rule)]
        for rule in group["rules"]
    ]
    return page(
        "webhookd/server/metrics.py and the chart's alerts",
        "Metrics and alerts",
        "Each replica serves `/metrics` on port 8080. `monitoring.serviceMonitor.enabled=true` has Prometheus read it.",
        "## Metrics",
        table(["Name", "Type", "Labels", "Meaning"], sorted(rows)),
        "## Alerts",
        "`monitoring.alerts.enabled=true` installs these.",
        table(["Alert", "Severity", "After", "Summary"], alerts),
    )


def _summary(rule):
    return re.sub(r"{{ \$labels\.(\w+) }}", lambda label: label[1].upper(), rule["annotations"]["summary"])


def cel_functions():
    macros = sorted({"has", "or", "orValue", *(name for name, _ in MACROS)})
    by_type = defaultdict(set)
    for name, overloads in METHODS.items():
        for target, *_ in overloads.by_types:
            by_type[_CEL_TYPES.get(target) or getattr(target, "type_name", target.__name__.lower())].add(name)
    return page(
        "webhookd/cel",
        "CEL functions",
        "A [rule](../guides/cel.md) may call these, as in `quantity('1Gi').isLessThan(quantity('2Gi'))`. "
        "[Kubernetes' documentation](https://kubernetes.io/docs/reference/using-api/cel/) describes them.",
        "## Macros",
        code(*macros),
        "## Functions",
        code(*sorted(name for name in FUNCTIONS if re.fullmatch(r"[a-z][\w.]*", name) and name != "in")),
        "## Methods",
        "\n".join(f"- On **{kind}**: {code(*sorted(names))}" for kind, names in sorted(by_type.items())),
    )


_CEL_TYPES = {str: "string", dict: "map", object: "any value"}
