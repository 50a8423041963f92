"""`verify-images`: a validator that decides, and a mutator that pins each tag to its digest first.

The two share nothing but a cache, since a write's two calls may reach different replicas.
"""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.admission.violation import Violation
from webhookd.engine.answer import Excepted
from webhookd.engine.calls import Unanswered
from webhookd.errors import OptionError, suggest
from webhookd.kube.images import DOCKER_HUB, Image, parse_image, parse_prefix
from webhookd.kube.quantity import parse_quantity
from webhookd.library.building import as_list, built_in, checking, image_fields, validator
from webhookd.library.image_gates import pinning_gate, verify_images_gate
from webhookd.library.patterns import compile_pattern
from webhookd.library.pinned_latest import note_pinned_latest
from webhookd.library.unusual_pods import PLACEHOLDER_IMAGE, warn_of_mirror
from webhookd.policy.context import running_context
from webhookd.policy.definition import Policy
from webhookd.policy.exemption import Subjects
from webhookd.policy.image_patterns import Coverage
from webhookd.policy.options import ValidateOptions
from webhookd.policy.parts import Body, Needs
from webhookd.policy.registries import UNKNOWN_DIGEST, ImageAnswer, ImageRule, Keyless, without_usual_port

_KEYLESS_KEYS = ("issuer", "identity", "identityPattern", "trustedRoot")
_HOST = re.compile(r"((\*\.)?[a-z0-9-]+(\.[a-z0-9-]+)+|[a-z0-9-]+|\[[0-9a-f:]+\])(:\d{1,5})?")
# A first verification takes five to seven requests, one after another.
_TIMEOUT_SECONDS = 10
MAX_IMAGES = 256


class VerifyOptions(ValidateOptions, total=False):
    reinvoke: bool


@built_in
def verify_images(
    *,
    images: Sequence[str],
    keys: Sequence[str] = (),
    keyless: Mapping[str, str | Sequence[str]] | None = None,
    attestations: Sequence[str] = (),
    attestation_limit: str = "48Mi",
    hosts: Sequence[str] = (),
    ca_file: str | None = None,
    plain_http: bool = False,
    dockerconfigjson: str | None = None,
    **options: Unpack[VerifyOptions],
) -> Policy:
    """Images are signed with cosign, and Pods are pinned to the digest that was verified.

    See [the guide](../guides/signatures.md). The default timeout is 10 s.

    - `images`: the registries, or registries and paths, to which it applies. Whole components are compared.
    - `keys`: PEM public keys, ECDSA or RSA. Any one will do, so rotate by listing both.
    - `keyless`: `issuer`, `trustedRoot`, and `identity` or `identityPattern`, which must match the whole identity.
      Each of those two may be a list.
    - `attestations`: predicate types, of which the image needs one each. Their content is not read.
    - `attestationLimit`: the largest to download; `48Mi`. One can take three times its size in memory.
    - `hosts`: private hosts to which the registry may redirect, and token servers that may have the login.
    - `dockerconfigjson`: the path of a file with logins. It is read again at each login.
    - `caFile`: the path of a CA to trust beside the system's.
    - `plainHttp`: for a registry without TLS. Passwords then travel unencrypted.

        with: {images: [ghcr.io/shop], keyless: {issuer: "https://id.test", identity: ci@id.test, trustedRoot: /r.json}}
    """
    from webhookd.signatures.keys import parse_keys  # brings in cryptography

    with checking("images"):
        prefixes = [prefix for written in as_list(images) for prefix in _prefixes(written, plain_http)]
    if not prefixes:
        raise OptionError("images", "is empty, so nothing would be verified; list a registry, or a registry and path")
    with checking("keys"):
        if not (parse_keys(as_list(keys)) or keyless is not None):
            raise ValueError("give at least one public key, or `keyless`")
    with checking("keyless"):
        identity = None if keyless is None else _parse_keyless(keyless)
    for host in (hosts := [host.lower() for host in as_list(hosts)]):
        if not _HOST.fullmatch(host):
            raise OptionError("hosts", f"write {host!r} as HOST, HOST:PORT or *.DOMAIN.TLD, with no scheme or path")
    for predicate_type in (attestations := as_list(attestations)):
        if not re.fullmatch(r"[a-zA-Z][\w+.-]*:\S+", predicate_type):
            raise OptionError(
                "attestations", f"write {predicate_type!r} as a predicate type, like https://slsa.dev/provenance/v1"
            )
    with checking("attestation_limit"):
        if (attestation_bytes := int(parse_quantity(attestation_limit))) < 4 * 2**20:
            raise ValueError("give at least 4Mi")
    for option, path in {"ca_file": ca_file, "dockerconfigjson": dockerconfigjson}.items():
        if path is not None and not (path and str(path).isprintable()):
            raise OptionError(option, "give the path of a file, not its text")
    if not isinstance(reinvoke := options.pop("reinvoke", True), bool):
        raise OptionError("reinvoke", f"{reinvoke!r} is not true or false")
    rule = ImageRule(
        prefixes=tuple(prefixes),
        keys=tuple(as_list(keys)),
        keyless=identity,
        attestations=tuple(attestations),
        hosts=tuple(hosts),
        ca_file=ca_file,
        plain_http=plain_http,
        dockerconfigjson=dockerconfigjson,
        attestation_bytes=attestation_bytes,
    )
    body = Body(verify_images_gate(prefixes), names_containers=True, companion=partial(_pinning, rule, reinvoke))

    @validator(["pods"], options, body, Needs(registries=rule), timeout_seconds=_TIMEOUT_SECONDS)
    async def verify_images(request: AdmissionRequest) -> AsyncIterator[Violation | Excepted]:
        """Images are signed."""
        covered = []
        for field in _new_images(request.object, _images_by_owner(request.old_object)):
            try:
                if image := _covered(field.written, rule):
                    covered.append((field, image))
            except ValueError as error:
                yield Violation(f"{field.owner}: the image {error}", field.path)
        if too_many := _too_many(covered):
            yield too_many
            return
        context, subjects = running_context(), Subjects(request.object)
        exceptions = {field.path: _widest_exception(field, subjects) for field, _ in covered}
        doubted = [image for field, image in covered if exceptions[field.path][0] == Coverage.ONLY_THE_TAG]
        # Leave half the time for the signature, which is needed if the digest turns out to be another.
        tags = await _ask(context.images.resolve, rule, doubted, context.deadline.start_by())
        unexcepted = []
        for field, image in covered:
            coverage, reason = exceptions[field.path]
            is_the_tags = coverage == Coverage.ONLY_THE_TAG and tags[image].digest == image.digest != UNKNOWN_DIGEST
            if coverage == Coverage.WHOLE or is_the_tags:
                yield Excepted(Violation(f"{field} was not verified", field.path), reason)
            else:
                unexcepted.append((field, image))
        answers = await _ask(context.images.verify, rule, [image for _, image in unexcepted], context.deadline.at)
        for field, image in unexcepted:
            if (answer := answers[image]).violation:
                hint = "; its exception is for the tag, and this is not known to be that tag's digest"
                yield Violation(f"{field} {answer.violation}{hint if exceptions[field.path][0] else ''}", field.path)
            elif answer.digest and not image.digest:
                request.warn(f"{field} is signed, but is not pinned to {answer.digest}, so its tag could still move")
        _report_outages(request, unexcepted, answers)

    return verify_images


def _pinning(rule: ImageRule, reinvoke: bool, verifying: Policy) -> Policy:
    async def pin(request: AdmissionRequest) -> AsyncIterator[Violation]:
        """Refuse a missing tag here: if it were pushed before the validator ran, the Pod would get in unpinned."""
        tags, running, subjects = [], _images_by_owner(request.old_object), Subjects(request.object)
        for field in _new_images(request.object, running):
            try:
                image = _covered(field.written, rule)
            except ValueError:
                continue  # the validator refuses it
            if not image or image.digest or field.written == PLACEHOLDER_IMAGE:
                continue
            if warn_of_mirror(request):
                return
            if running.get(field.owner, "").startswith(f"{field.written}@"):
                # The unpinned manifest was applied again. Keep the digest, since another would restart the container.
                field.holder[field.key] = running[field.owner]
            elif not _widest_exception(field, subjects)[0]:
                tags.append((field, image))
        if too_many := _too_many(tags):
            yield too_many
            return
        context = running_context()
        answers = await _ask(context.images.resolve, rule, [image for _, image in tags], context.deadline.at)
        for field, image in tags:
            if (answer := answers[image]).violation:
                yield Violation(f"{field} {answer.violation}", field.path)
            elif answer.digest:
                field.holder[field.key] = f"{field.written}@{answer.digest}"
                if image.tag in (None, "latest"):
                    note_pinned_latest(request.object, field.holder[field.key])
        _report_outages(request, tags, answers)

    options, match = verifying.options, verifying.match
    return replace(
        verifying,
        name=f"{verifying.name}.pin",
        mutates=True,
        match=replace(match, rules=tuple(rule for rule in match.rules if rule[0].subresource != "resize")),
        body=replace(verifying.body, gate=pinning_gate(rule.prefixes), function=pin, companion=None),
        options=replace(options, reinvoke=reinvoke, gate=False if reinvoke and options.gate else options.gate),
        summary="Tags are pinned to their digests.",
    )


class _ImageField(NamedTuple):
    path: str
    owner: str
    holder: dict[str, Any]
    key: str
    written: str

    def __str__(self) -> str:
        return f"{self.owner}: the image {self.written}"


def _images_by_owner(pod: dict[str, Any] | None) -> dict[str, str]:
    return {owner: holder.get(key, "") for _, owner, holder, key in image_fields(pod)} if pod else {}


def _new_images(pod: dict[str, Any], running: Mapping[str, str]) -> Iterator[_ImageField]:
    for path, owner, holder, key in image_fields(pod):
        if (written := holder.get(key, "")) != running.get(owner):
            yield _ImageField(path, owner, holder, key, written)


def _covered(written: str, rule: ImageRule) -> Image | None:
    """Return None if the rule does not apply to it. Raises ValueError if it is malformed."""
    image = parse_image(written)
    if ":" in image.registry:
        registry = without_usual_port(image.registry, plain_http=rule.plain_http)
        image = image._replace(registry=registry)
        image = parse_image(str(image)) if registry == DOCKER_HUB else image
    name = f"{image.name}/"
    return image if any(name.startswith(f"{prefix}/") for prefix in rule.prefixes) else None


def _prefixes(written: str, plain_http: bool) -> Iterator[str]:
    registry, slash, path = parse_prefix(written).partition("/")
    registry = without_usual_port(registry, plain_http=plain_http)
    yield registry + slash + path
    # docker.io/nginx is both a user of Docker Hub and a way to write the official image.
    if registry == DOCKER_HUB and path not in ("", "library") and "/" not in path:
        yield f"{DOCKER_HUB}/library/{path}"


def _widest_exception(field: _ImageField, subjects: Subjects) -> tuple[Coverage, str]:
    """Return how far an exception covers the image, and its reason."""
    place = Violation("", field.path)
    found = ((exemption.coverage_of(place, subjects), exemption.reason) for exemption in running_context().exemptions)
    return max(found, default=(Coverage.NONE, ""))


def _too_many(fields: Sequence[tuple[_ImageField, Image]]) -> Violation | None:
    """A violation and not an error, so that padding a Pod cannot get it past `failurePolicy: Ignore`."""
    if (count := len({image for _, image in fields})) <= MAX_IMAGES:
        return None
    return Violation(f"it has {count} different images to verify; use at most {MAX_IMAGES} in one Pod", "spec")


async def _ask(
    question: Callable[[ImageRule, Sequence[Image], float], Awaitable[list[ImageAnswer]]],
    rule: ImageRule,
    images: Sequence[Image],
    by: float,
) -> dict[Image, ImageAnswer]:
    distinct = list(dict.fromkeys(images))
    return dict(zip(distinct, await question(rule, distinct, by), strict=True)) if distinct else {}


def _report_outages(
    request: AdmissionRequest, asked: Sequence[tuple[_ImageField, Image]], answers: Mapping[Image, ImageAnswer]
) -> None:
    for field, image in asked:
        if (answer := answers[image]).error:
            raise Unanswered("timeout" if answer.is_late else "error", f"has no answer for {field}: {answer.error}")
        if answer.warning:
            request.warn(f"{field}: {answer.warning}")


def _parse_keyless(given: Mapping[str, Any]) -> Keyless:
    if not isinstance(given, Mapping):
        raise ValueError(f"give a mapping of {', '.join(_KEYLESS_KEYS)}")
    for key in given.keys() - _KEYLESS_KEYS:
        raise ValueError(f"unknown key {key!r}{suggest(key, _KEYLESS_KEYS)}")
    for key in ("issuer", "trustedRoot"):
        if not (isinstance(given.get(key), str) and given[key]):
            raise ValueError(f"add {key}, as text")
    identities, patterns = (tuple(as_list(given.get(key) or ())) for key in ("identity", "identityPattern"))
    if not (identities or patterns) or not all(isinstance(one, str) and one for one in (*identities, *patterns)):
        raise ValueError("add identity or identityPattern, each as text or a list")
    for pattern in (pattern for pattern in patterns if not compile_pattern(pattern).is_bounded):
        raise ValueError(f"write {pattern!r} in RE2's syntax, with no lookarounds")
    return Keyless(given["issuer"], identities, patterns, given["trustedRoot"])
