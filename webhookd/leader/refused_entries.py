"""Leaving out the entries that the API server refuses, so that the other policies are still registered."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from webhookd.cluster.api_errors import Cause
from webhookd.installation.names import Installation
from webhookd.installation.stored_entries import key_of, names_in, path_of, segment_of
from webhookd.kube.objects import Object
from webhookd.registration.planning import GATE_CONDITION

_FIELD = re.compile(r"webhooks\[(\d+)\](?:\.matchConditions\[(\d+)\])?")


class Refused(NamedTuple):
    """Each maps the key of an entry to the API server's words."""

    gates: dict[str, str]
    entries: dict[str, str]


def refused_in(causes: Iterable[Cause], written: Sequence[Object]) -> Refused:
    """`written` is the list of entries that the API server refused."""
    refused = Refused({}, {})
    for cause in causes:
        if (found := _FIELD.match(cause.field)) and int(found[1]) < len(written):
            entry = written[int(found[1])]
            condition = entry["matchConditions"][int(found[2])]["name"] if found[2] else ""
            place = f"the match condition {condition}" if condition else cause.field
            (refused.gates if condition == GATE_CONDITION else refused.entries)[key_of(entry)] = (
                f"{place}: {cause.words}"
            )
    return refused


def with_old_entries(
    wanted: Sequence[Object], refused: Mapping[str, str], live: Sequence[Object], installation: Installation
) -> list[Object]:
    """Put in the place of each refused entry the live ones that have its policies, with only those in their paths."""
    accepted = {entry["name"]: names_in(entry) for entry in wanted if key_of(entry) not in refused}
    waiting = {name for entry in wanted if key_of(entry) in refused for name in names_in(entry)}
    old = {}
    for entry in live:
        if names := [
            name for name in names_in(entry) if name in waiting and name not in accepted.get(entry["name"], ())
        ]:
            # The other policies of the old entry may have a new one of the same name.
            name = f"kept-{entry['name']}" if entry["name"] in accepted else entry["name"]
            left_out = set(map(segment_of, {*names_in(entry)} - {*names}))
            segments = path_of(entry).split("/")
            path = "/".join([*segments[:3], *(segment for segment in segments[3:] if segment not in left_out)])
            old[name] = entry | {"name": name, "clientConfig": installation.client_config(path)}
    entries = []
    for entry in wanted:
        if key_of(entry) not in refused:
            entries.append(entry)
        else:
            own = set(names_in(entry))
            entries += [old.pop(name) for name in list(old) if not own.isdisjoint(names_in(old[name]))]
    return entries


def refused_policies(wanted: Mapping[str, Sequence[Object]], refused: Mapping[str, str]) -> dict[str, str]:
    """Return the API server's words, by the name of each policy on a refused entry."""
    entries = (entry for listed in wanted.values() for entry in listed if key_of(entry) in refused)
    return {name: refused[key_of(entry)] for entry in entries for name in names_in(entry)}


def refusal_message(wanted: Sequence[Object], refused: Mapping[str, str]) -> str:
    return "; ".join(
        f"the API server refuses the entry of {', '.join(names_in(entry))}, which keeps its old entry if it had one: "
        f"{refused[key_of(entry)]}"
        for entry in wanted
        if key_of(entry) in refused
    )
