"""The ways of six hosted registries, in front of a real one on loopback. None was compared with the live service."""

import base64
from contextlib import ExitStack, contextmanager
from urllib.parse import parse_qs

from tests.support.registry_front import Front

BASIC = f"Basic {base64.b64encode(b'ada:secret').decode()}"
_REFUSED = 401, {}, b""


class Hosted:
    """`front` is the registry. `tokens` and `elsewhere` are other hosts, which no rule lists."""

    def __init__(self, fronts):
        self.front, self.tokens, self.elsewhere = fronts

    def challenged(self, seen, realm):
        challenge = {"WWW-Authenticate": f'Bearer realm="https://{realm}",service="registry"'}
        return None if seen.authorization == "Bearer t0ken" else (401, challenge, b"")

    def moved(self, seen, part, status=307):
        place = {"Location": f"https://{self.elsewhere.host}{seen.path}"}
        return (status, place, b"") if part in seen.path else None

    def docker_hub(self, seen):
        """Tokens come from a second host, and blobs from a third."""
        self.tokens.intercept = lambda asked: _token(asked.authorization == BASIC)
        return self.challenged(seen, f"{self.tokens.host}/token") or self.moved(seen, "/blobs/")

    def ghcr(self, seen):
        """Even a public image needs a token. The referrers path leads to a web page that is not there."""
        if seen.path.startswith("/token"):
            return _token(True)
        challenge = self.challenged(seen, f"{self.front.host}/token")
        return challenge or self.moved(seen, "/referrers/", 303) or self.moved(seen, "/blobs/")

    def harbor(self, seen):
        if seen.path.startswith("/service/token"):
            return _token(seen.authorization == BASIC)
        return self.challenged(seen, f"{self.front.host}/service/token") or self.front.only_referrers(seen)

    def acr(self, seen):
        """The token that `az acr login` stores is exchanged by OAuth 2."""
        if seen.path.startswith("/oauth2/token"):
            form = parse_qs(seen.body.decode())
            return _token(
                (form.get("grant_type"), form.get("refresh_token")) == (["refresh_token"], ["refresh"]), "access_token"
            )
        challenge = self.challenged(seen, f"{self.front.host}/oauth2/token")
        return challenge or self.moved(seen, "/blobs/") or self.front.only_referrers(seen)

    def ecr(self, seen):
        """The password goes with each request, and blobs are in a bucket that takes no other login."""
        if seen.authorization != BASIC:
            return 401, {"WWW-Authenticate": 'Basic realm="ecr"'}, b""
        return self.moved(seen, "/blobs/") or self.front.only_referrers(seen)

    def k8s_io(self, seen):
        """It redirects manifests too."""
        return self.moved(seen, "/v2/")


def _token(is_allowed, key="token"):
    return (200, {}, f'{{"{key}": "t0ken"}}'.encode()) if is_allowed else _REFUSED


@contextmanager
def hosted(registry, service, authority):
    with ExitStack() as stack:
        made = Hosted([stack.enter_context(Front(registry, authority=authority)) for _ in range(3)])
        made.front.intercept = getattr(made, service)
        yield made
