"""The imported policies as YAML: one policy file, or as few ClusterPolicySets as hold them."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from webhookd.documents.scalars import resolve
from webhookd.installation.policy_sets import API_VERSION, CLUSTER_KIND
from webhookd.kube.objects import Object
from webhookd.loading.set_limits import CLUSTER_CAPS


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def write_text(self, text: str) -> yaml.Node:
        # Our reader takes more words for flags and numbers than this writer does.
        style = "|" if "\n" in text else None if not text or resolve(text) == text else '"'
        is_plain = text.replace("\n", "").isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, style if is_plain else '"')

    def write_list(self, items: list[Any]) -> yaml.Node:
        is_short = all(isinstance(item, str) for item in items) and len(str(items)) < 90
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_short)


_Dumper.add_representer(str, _Dumper.write_text)
_Dumper.add_representer(list, _Dumper.write_list)


def _dumped(documents: Sequence[Object]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


def _spec(policies: Sequence[Object], exceptions: Sequence[Object]) -> Object:
    return {key: list(items) for key, items in (("policies", policies), ("exceptions", exceptions)) if items}


def as_file(policies: Sequence[Object], exceptions: Sequence[Object] = ()) -> str:
    return _dumped([_spec(policies, exceptions) or {"policies": []}])


def as_objects(policies: Sequence[Object], exceptions: Sequence[Object]) -> str:
    names = ("imported" if number == 1 else f"imported-{number}" for number in range(1, len(policies) + 1))
    sets = zip(names, _packed(policies, exceptions), strict=False)
    return _dumped(
        [
            {"apiVersion": API_VERSION, "kind": CLUSTER_KIND, "metadata": {"name": name}, "spec": spec}
            for name, spec in sets
        ]
    )


def _packed(policies: Sequence[Object], exceptions: Sequence[Object]) -> Iterator[Object]:
    """Each set costs the API server a call of its own. A policy stays with its exceptions."""

    def spec_of(some: Sequence[Object]) -> Object:
        names = {policy["name"] for policy in some}
        return _spec(some, [one for one in exceptions if one["policy"] in names])

    held: list[Object] = []
    for policy in policies:
        spec = spec_of([*held, policy])
        counts = len(json.dumps(spec)), len(spec["policies"]), len(spec.get("exceptions", ()))
        if held and any(count > most for count, most in zip(counts, CLUSTER_CAPS, strict=True)):
            yield spec_of(held)
            held = []
        held.append(policy)
    yield spec_of(held)
