"""`parse_image` and the parts of its result, in CEL. An image with an unusual spelling goes to a replica."""

from webhookd.kube.images import DOCKER_HUB, DOCKER_HUB_HOSTS, HAS_HOST, USUAL_REFERENCE, parse_prefix
from webhookd.python_gates.constants import cel_of, constant_of
from webhookd.python_gates.sight import Run
from webhookd.python_gates.texts import string_of
from webhookd.python_gates.values import NONE, Const, Method, ParsedImage, Unseen, Value, typed

# `parse_image` turns these into docker.io.
_OTHER_NAMES = "|".join([*DOCKER_HUB_HOSTS[1:], f"{DOCKER_HUB}:443"]).replace(".", "[.]")


def parse_image(run: Run, reference: Value) -> Value:
    text = string_of(run, reference)
    run.require(f"size({text}) <= 255")
    run.require(f"{text}.matches({cel_of(USUAL_REFERENCE)})")
    run.require(f"!{text}.matches('^({_OTHER_NAMES})(:443)?/')")
    return ParsedImage(text)


def attribute_of(run: Run, image: ParsedImage, name: str) -> Value:
    text = image.reference
    if name == "digest":
        return typed(f"{text}.split('@')[1]", "string") if run.decide(f"{text}.contains('@')") else NONE
    if name == "tag":
        parts = f"{text}.split('@')[0].split(':')"
        has_tag = run.decide(f"{text}.matches('^[^@]*:[^/@]*(@|$)')")
        return typed(f"{parts}[size({parts}) - 1]", "string") if has_tag else NONE
    if name == "is_from":
        return Method(image, name)
    if name not in ("registry", "repository", "name"):
        raise Unseen("an image has no such part")
    has_host = run.decide(f"{text}.matches({cel_of(HAS_HOST)})")
    registry = f"{text}.split('/')[0]" if has_host else cel_of(DOCKER_HUB)
    if name == "registry":
        return typed(registry, "string") if has_host else Const(DOCKER_HUB)
    rest = f"{text}.split('/', 2)[1]" if has_host else text
    repository = f"{rest}.split('@')[0].split(':')[0]"
    is_on_hub = not has_host or run.decide(f"{text}.startsWith('{DOCKER_HUB}/')")
    if is_on_hub and not run.decide(f"{rest}.contains('/')"):
        repository = f"('library/' + {repository})"
    return typed(repository if name == "repository" else f"({registry} + '/' + {repository})", "string")


def is_from(run: Run, image: ParsedImage, prefix: Value) -> Value:
    try:
        start = parse_prefix(written) if isinstance(written := constant_of(run, prefix), str) else None
    except ValueError:
        run.fail(ValueError)
    if start is None:
        raise Unseen("the prefix is not constant text")
    if start.partition("/")[0] == DOCKER_HUB:
        name = string_of(run, attribute_of(run, image, "name"))
        return Const(run.decide(f"({name} + '/').startsWith({cel_of(f'{start}/')})"))
    escaped = "".join(character if character.isalnum() else f"\\{character}" for character in start)
    return Const(
        run.decide(f"{image.reference}.matches({cel_of('^' + escaped + ('([/:@]|$)' if '/' in start else '/'))})")
    )
