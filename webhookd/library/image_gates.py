"""Gates of the image built-ins, and the native form of `rewrite-registry`. Unusual spellings go to a replica."""

import re
from collections.abc import Iterator, Sequence

from webhookd.cel.writing import literal
from webhookd.kube.images import DOCKER_HUB, DOCKER_HUB_HOSTS, HAS_HOST, USUAL_REFERENCE
from webhookd.kube.objects import CONTAINER_LISTS
from webhookd.library.building import SIZED_CONTAINERS
from webhookd.library.gate_parts import pod_gate
from webhookd.library.native_parts import CONTAINERS, IS_NO_MIRROR, IS_SMALL
from webhookd.library.pinned_latest import PINNED_LATEST
from webhookd.library.unusual_pods import PLACEHOLDER_IMAGE
from webhookd.policy.gate_checks import Check, GateChecks
from webhookd.policy.native_form import EACH, Edit, NativeForm
from webhookd.registration.safe_terms import Unprovable

_IS_WELL_FORMED = f"size(image) <= 255 && image.matches({literal(USUAL_REFERENCE)})"
_HAS_HOST = f"image.matches('{HAS_HOST}')"


def allowed_registries_gate(prefixes: Sequence[str]) -> GateChecks:
    written = "|".join(spelling for prefix in prefixes for spelling in _spellings(prefix))
    allowed = f"image.matches({literal(f'^({written})')})"
    if DOCKER_HUB in prefixes:
        allowed = f"({allowed} || !{_HAS_HOST})"
    if any("*" in prefix for prefix in prefixes):
        # A wildcard may fit one of Docker Hub's other names, which the policy reads as docker.io.
        allowed += f" && !{_is_on(DOCKER_HUB_HOSTS[1:])}"
    return _each_image(f"{_IS_WELL_FORMED} && {allowed}")


def pinned_images_gate(require: str) -> GateChecks:
    has_tag = " || image.matches(':[^/]+$') && !image.endsWith(':latest')" if require == "tag" else ""
    gate = _each_image(f"{_IS_WELL_FORMED} && (image.contains('@'){has_tag})")
    unnoted = f"!({literal(PINNED_LATEST)} in object.?metadata.?annotations.orValue({{}}))"
    more = [Check(unnoted, (("spec",), ("metadata", "annotations")))] if require == "tag" else []
    return gate._replace(checks=(*gate.checks, *more))


def rewrite_registry_gate(source: str, target: str) -> GateChecks:
    host, _, path = source.partition("/")
    alternatives = [] if source == target else [f"image.startsWith({literal(f'{target}/')})"]
    if host != DOCKER_HUB:
        alternatives.append(f"!image.lowerAscii().startsWith({literal(source)})")
    else:
        alternatives.append(f"{_HAS_HOST} && !{_is_on(DOCKER_HUB_HOSTS)}")
        if named := path.removeprefix("library").lstrip("/"):
            alternatives.append(f"!image.contains({literal(named)})")
    return _each_image(" || ".join(alternatives))


def rewrite_registry_form(source: str, target: str) -> NativeForm:
    if source == target:
        raise Unprovable("it only renames Docker Hub")
    # An image that is named by `from` alone keeps its last component, which is left to a replica.
    unusual = [f"image == '{PLACEHOLDER_IMAGE}'", _is_on(DOCKER_HUB_HOSTS[1:]), "image.matches('^[^/]*:443/')"]
    unusual += [f"image.matches({literal(_is_named(source))})"] if "/" in source and "/" not in target else []
    is_usual = f"{_IS_WELL_FORMED} && !({' || '.join(unusual)})"
    plain = (
        IS_SMALL,
        IS_NO_MIRROR,
        "object.spec.?volumes.orValue([]).all(volume, !has(volume.image))",
        f"{CONTAINERS}.map(c, c.?image.orValue('')).all(image, {is_usual})",
    )
    is_from, is_there = (literal(f"^({'|'.join(_spellings(prefix))})") for prefix in (source, target))
    when = f"item.image.matches({is_from}) && !item.image.matches({is_there})"
    in_full = "item.image"
    if source.partition("/")[0] == DOCKER_HUB:
        path = f"item.image.substring(item.image.startsWith('{DOCKER_HUB}/') ? {len(DOCKER_HUB) + 1} : 0)"
        in_full = f"('{DOCKER_HUB}/' + ({path}.contains('/') ? '' : 'library/') + {path})"
        when = f"({when}){f' || !item.image.matches({literal(HAS_HOST)})' if source == DOCKER_HUB else ''}"
        if target.partition("/")[0] == DOCKER_HUB:
            raise Unprovable("it rewrites within Docker Hub")
    value = f"{literal(target)} + {in_full}.substring({len(source)})"
    return NativeForm(
        plain, tuple(Edit("set", ("spec", name, EACH, "image"), value, when) for name in SIZED_CONTAINERS)
    )


def _is_named(prefix: str) -> str:
    return f"(^|/){_escaped(prefix.rpartition('/')[2])}([:@][^/]*)?$"


def verify_images_gate(prefixes: Sequence[str]) -> GateChecks:
    return _each_image(f"{_IS_WELL_FORMED} && {_is_under_none(prefixes)}")


def pinning_gate(prefixes: Sequence[str]) -> GateChecks:
    return _each_image(f"image.contains('@') || {_is_under_none(prefixes)}")


def _is_under_none(prefixes: Sequence[str]) -> str:
    """A port has several spellings, so any port counts."""
    conditions, starts = [], []
    for registry, _, path in (prefix.partition("/") for prefix in prefixes):
        if registry == DOCKER_HUB:
            on_hub = f"(?i)^({'|'.join(map(_escaped, DOCKER_HUB_HOSTS))})[:/]"
            named = path.removeprefix("library").lstrip("/")
            lacks_name = f" || !image.contains({literal(named)})" if named else ""
            conditions.append(f"({_HAS_HOST} && !image.matches({literal(on_hub)}){lacks_name})")
        else:
            host = _escaped(re.sub(r":\d+$", "", registry))
            starts.append(f"{host}(:[0-9]+)?/" + (f"{_escaped(path)}([/:@]|$)" if path else ""))
    if starts:
        pattern = f"(?i)^({'|'.join(starts)})"
        conditions.append(f"!image.matches({literal(pattern)})")
    return " && ".join(conditions)


def _each_image(condition: str) -> GateChecks:
    """The condition calls the reference `image`."""
    lists = (f"object.spec.?{name}.orValue([]).map(c, c.?image.orValue(''))" for name in CONTAINER_LISTS)
    volumes = "object.spec.?volumes.orValue([]).filter(v, has(v.image)).map(v, v.image.?reference.orValue(''))"
    # One limit on all the images together keeps the gate cheap.
    passes = f"dyn({' + '.join([*lists, volumes])}).all(image, {condition})"
    return pod_gate(passes, (*CONTAINER_LISTS, "volumes"))


def _is_on(hosts: Sequence[str]) -> str:
    pattern = f"(?i)^({'|'.join(map(_escaped, hosts))})(:443)?/"
    return f"image.matches({literal(pattern)})"


def _spellings(prefix: str) -> Iterator[str]:
    """Yield patterns for the start of a well-formed reference that is under the prefix."""
    host, _, path = prefix.partition("/")
    ends = "([/:@]|$)"
    if host != DOCKER_HUB or not path:
        yield _escaped(prefix).replace(r"\*", "[a-z0-9-]*") + (ends if path else "/")
        return
    first, _, rest = path.partition("/")
    # Without the host, a first component with a dot would be taken for one.
    hub = f"({_escaped(DOCKER_HUB)}/)" + ("" if "." in first or first == "localhost" else "?")
    yield hub + _escaped(path) + (ends if rest else "/")
    if first == "library" and "/" not in rest:
        yield hub + (f"{_escaped(rest)}([:@][^/]*)?$" if rest else "[^/]*$")


def _escaped(text: str) -> str:
    return re.escape(text).replace(r"\-", "-")
