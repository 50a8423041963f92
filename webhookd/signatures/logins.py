"""Registry passwords, from a file in the format of a `kubernetes.io/dockerconfigjson` Secret."""

import base64
from contextlib import suppress
from pathlib import Path

import msgspec

from webhookd.documents.text import read_text
from webhookd.errors import LoadError
from webhookd.kube.images import parse_prefix


class _Login(msgspec.Struct):
    auth: str = ""
    username: str = ""
    password: str = ""


class _File(msgspec.Struct):
    auths: dict[str, _Login]


class Logins:
    def __init__(self, path: str | None) -> None:
        """Raises LoadError."""
        self._path = path
        self._by_prefix = _read(path) if path else {}

    def header_for(self, repository: str) -> str | None:
        """Return the Authorization header for `registry/path`. The longest entry that it is under counts."""
        if self._path:
            with suppress(LoadError):  # it may be half written, so keep what was read last
                self._by_prefix = _read(self._path)
        fitting = [prefix for prefix in self._by_prefix if f"{repository}/".startswith(f"{prefix}/")]
        return self._by_prefix[max(fitting, key=len)] if fitting else None


def _read(path: str) -> dict[str, str]:
    try:
        auths = msgspec.json.decode(read_text(Path(path)), type=_File).auths
    except LoadError as error:
        raise LoadError(f"dockerconfigjson: {error}") from None
    except (msgspec.DecodeError, RecursionError):
        raise LoadError(
            f'dockerconfigjson: {path} is not JSON with "auths"; make it with `kubectl create secret docker-registry`'
        ) from None
    headers = {}
    for written, login in auths.items():
        encoded = base64.b64encode(f"{login.username}:{login.password}".encode()).decode()
        if login.username or login.auth:
            with suppress(ValueError):  # an entry that names no registry can match no image
                headers[_prefix_of(written)] = f"Basic {encoded if login.username else ''.join(login.auth.split())}"
    return headers


def _prefix_of(written: str) -> str:
    """`docker login` writes a URL, as in https://index.docker.io/v1/."""
    host, slash, path = written.split("://")[-1].rstrip("/").removesuffix("/v1").removesuffix("/v2").partition("/")
    return parse_prefix(host.removesuffix(":443") + slash + path)
