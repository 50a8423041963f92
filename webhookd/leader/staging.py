"""Ordering the writes to the two configurations, so that a mutating entry fails open only while it has a backstop."""

from collections.abc import Mapping, Sequence

from webhookd.installation.stored_entries import BACKSTOP, GUARDED, NATIVE, hash_of, marker_of, path_of
from webhookd.kube.objects import Object

Entries = Mapping[str, Sequence[Object]]  # by verb


def next_entries(verb: str, wanted: Entries, live: Entries) -> list[Object]:
    """Return the entries to write to one configuration now, given what the other one holds."""
    if verb == "mutate":
        there = {path_of(entry) for entry in live["validate"] if marker_of(entry) == BACKSTOP}
        lacking = {
            hash_of(one) for one in wanted["validate"] if marker_of(one) == BACKSTOP and path_of(one) not in there
        }
        return [
            entry | {"failurePolicy": "Fail"} if marker_of(entry) == GUARDED and hash_of(entry) in lacking else entry
            for entry in wanted[verb]
        ]
    mutating = {hash_of(entry) for entry in live["mutate"] if marker_of(entry) != NATIVE}
    fail_open = {
        hash_of(one) for one in live["mutate"] if marker_of(one) == GUARDED and one["failurePolicy"] == "Ignore"
    }
    # A backstop with no mutating entry would refuse every write that needs a change.
    entries = [entry for entry in wanted[verb] if marker_of(entry) != BACKSTOP or hash_of(entry) in mutating]
    written = {hash_of(entry) for entry in entries if marker_of(entry) == BACKSTOP}
    return entries + [one for one in live[verb] if marker_of(one) == BACKSTOP and hash_of(one) in fail_open - written]
