"""Reading the name and the path of an entry in a configuration, whichever version wrote it."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from webhookd.installation.names import owner_of
from webhookd.kube.objects import Object

POLICIES_PREFIX = "policies-"  # an entry's name starts with this and its key

# A path may end in a marker, KIND.DIGEST, which no policy can be named. Each kind, and what its digest is of:
WITNESS = "witness"  # of the gate
BACKSTOP = "backstop"  # of the mutators
GUARDED = "guarded"  # of the mutators, on a mutating entry that has a backstop
NATIVE = "native"  # of the MutatingAdmissionPolicy, which acts only while this entry is there
MARKER = re.compile(rf"({WITNESS}|{BACKSTOP}|{GUARDED}|{NATIVE})\.[0-9a-f]{{10}}")
_REVISION = re.compile(r"revision\.(\d{1,18})")
_OF_A_SET = re.compile(r"(?:set\.([^.]+)|tenant\.([^.]+)\.([^.]+))\.(.+)")


def key_of(entry: Object) -> str:
    """A witness, or the spare part of a mutating entry, has the key of the entry that it goes with."""
    return re.sub(f"^({POLICIES_PREFIX}|witness-|spare-)", "", str(entry["name"]).partition(".")[0])


def marker_of(entry: Object) -> str:
    """Return the kind of its marker, if it has one."""
    found = MARKER.fullmatch(path_of(entry).rpartition("/")[2])
    return found[1] if found else ""


def hash_of(entry: Object) -> str:
    return "".join(path_of(entry).split("/")[2:3])


def path_of(entry: Object) -> str:
    target = entry["clientConfig"]
    return str(target["service"].get("path", "") if "service" in target else urlsplit(target["url"]).path)


def names_in(entry: Object) -> list[str]:
    """Return the policy names in its path."""
    return names_of(path_of(entry).split("/")[3:])


def policies_of(entry: Object) -> list[str]:
    """Like `names_in`, but a companion goes by the name of the policy that it belongs to."""
    return list(map(owner_of, names_in(entry)))


def names_of(segments: Iterable[str]) -> list[str]:
    plain = (one for one in segments if not (MARKER.fullmatch(one) or _REVISION.fullmatch(one)))
    return ["/".join(filter(None, found.groups())) if (found := _OF_A_SET.fullmatch(one)) else one for one in plain]


def segment_of(name: str) -> str:
    """The API server takes only a DNS name as a segment, so the name of a set's policy is spelt with dots."""
    return ("", "set.", "tenant.")[name.count("/")] + name.replace("/", ".")


def revision_in(path: str) -> int:
    """Return the revision of the stored sets from which a replica may answer this path."""
    return next((int(found[1]) for found in map(_REVISION.fullmatch, path.split("/")[-2:]) if found), 0)
