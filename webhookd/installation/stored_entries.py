"""Reading an entry as the API server stores it, whichever version wrote it."""

from urllib.parse import urlsplit

from webhookd.kube.objects import Object


def hash_of(entry: Object) -> str:
    return str(entry["name"]).partition(".")[0].removeprefix("policies-")


def path_of(entry: Object) -> str:
    target = entry["clientConfig"]
    return str(target["service"].get("path", "") if "service" in target else urlsplit(target["url"]).path)


def names_in(entry: Object) -> list[str]:
    """Return the names of its policies."""
    return path_of(entry).split("/")[3:]
