"""Reading an entry as the API server stores it, whichever version wrote it."""

import re
from urllib.parse import urlsplit

from webhookd.kube.objects import Object

# It ends the path of a witness, and names the gate. No policy can be named so.
WITNESS_MARKER = re.compile(r"witness\.[0-9a-f]{10}")


def key_of(entry: Object) -> str:
    """A witness has the key of the entry that it goes with."""
    return re.sub(r"^(policies|witness)-", "", str(entry["name"]).partition(".")[0])


def path_of(entry: Object) -> str:
    target = entry["clientConfig"]
    return str(target["service"].get("path", "") if "service" in target else urlsplit(target["url"]).path)


def names_in(entry: Object) -> list[str]:
    """Return the names of its policies."""
    return [name for name in path_of(entry).split("/")[3:] if not WITNESS_MARKER.fullmatch(name)]
