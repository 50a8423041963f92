"""Registry passwords, from a file in the format of a `kubernetes.io/dockerconfigjson` Secret."""

import base64
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from webhookd.documents.text import read_text
from webhookd.errors import LoadError
from webhookd.kube.images import parse_prefix


class _Login(msgspec.Struct):
    auth: str = ""
    username: str = ""
    password: str = ""
    identitytoken: str = ""


class _File(msgspec.Struct):
    auths: dict[str, _Login]


class Login(NamedTuple):
    basic: str = ""  # an Authorization header
    refresh_token: str = ""  # as `az acr login` stores


class Logins:
    def __init__(self, path: str | None) -> None:
        """Raises LoadError."""
        self._path = path
        self._by_prefix = _read(path) if path else {}

    def login_for(self, repository: str) -> Login:
        """For `registry/path`. The longest entry that it is under counts, and one with no wildcard comes first."""
        if self._path:
            with suppress(LoadError):  # it may be half written, so keep what was read last
                self._by_prefix = _read(self._path)
        fitting = [prefix for prefix in self._by_prefix if _is_under(repository, prefix)]
        return self._by_prefix[max(fitting, key=lambda one: ("*" not in one, len(one)))] if fitting else Login()


def _is_under(repository: str, prefix: str) -> bool:
    """As for the kubelet, a wildcard stays within one label of the host."""
    (host, _, path), (pattern, _, wanted) = repository.partition("/"), prefix.partition("/")
    is_host = re.fullmatch("[^.:]*".join(map(re.escape, pattern.split("*"))), host)
    return bool(is_host) and (not wanted or f"{path}/".startswith(f"{wanted}/"))


def _read(path: str) -> dict[str, Login]:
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
        if login.username or login.auth or login.identitytoken:
            with suppress(ValueError):  # an entry that names no registry can match no image
                basic = f"Basic {encoded if login.username else ''.join(login.auth.split())}"
                headers[_prefix_of(written)] = Login(basic, login.identitytoken)
    return headers


def _prefix_of(written: str) -> str:
    """`docker login` writes a URL, as in https://index.docker.io/v1/."""
    host, slash, path = written.split("://")[-1].rstrip("/").removesuffix("/v1").removesuffix("/v2").partition("/")
    prefix = host.removesuffix(":443") + slash + path
    return prefix.lower() if "*" in host else parse_prefix(prefix)
