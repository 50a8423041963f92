"""Built-ins about where images come from, and whether they name a version."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, Literal, Unpack

from webhookd.admission.request import AdmissionRequest
from webhookd.admission.violation import Violation
from webhookd.errors import OptionError
from webhookd.kube.images import DOCKER_HUB, Image, parse_image, parse_prefix
from webhookd.library.building import as_list, built_in, checking, image_fields, mutator, validator
from webhookd.library.image_gates import (
    allowed_registries_gate,
    pinned_images_gate,
    rewrite_registry_form,
    rewrite_registry_gate,
)
from webhookd.library.pinned_latest import pinned_latest
from webhookd.library.unusual_pods import PLACEHOLDER_IMAGE, warn_of_mirror
from webhookd.policy.definition import Policy
from webhookd.policy.options import MutateOptions, ValidateOptions
from webhookd.policy.parts import Body


@built_in
def allowed_registries(*, registries: Sequence[str], **options: Unpack[ValidateOptions]) -> Policy:
    """Images come only from these registries.

    `registries`: each a registry, or a registry and path. Whole components are compared, so
    `corp.example` does not admit `corp.example.other.test/app`. `nginx` is from `docker.io/library`.
    A `*` in the host's first label stands for any part of that label, as in `*.azurecr.io`; anyone who can get such a
    name can then supply images. Image volumes count too.

        with: {registries: [registry.example.com, docker.io/library]}
    """
    with checking("registries"):
        prefixes = list(map(_parse_pattern, as_list(registries)))
    if not prefixes:
        raise OptionError("registries", "is empty, which would refuse every Pod; list at least one")
    starts = re.compile("|".join(re.escape(f"{prefix}/").replace(r"\*", "[a-z0-9-]*") for prefix in prefixes))

    def problem(image: Image) -> str | None:
        if starts.match(f"{image.name}/"):
            return None
        return f"is from {image.registry}, which is not allowed here; use an image from {' or '.join(prefixes)}"

    @validator(["pods"], options, Body(allowed_registries_gate(prefixes), names_containers=True))
    def allowed_registries(request: AdmissionRequest) -> list[Violation]:
        """Images come only from the allowed registries."""
        return list(_judge_images(request.object, problem))

    return allowed_registries


def _parse_pattern(written: str) -> str:
    label, dot, rest = written.partition(".")
    if "*" not in written:
        return parse_prefix(written)
    if written.count("*") > 1 or "*" not in label or "/" in label or "." not in rest.partition("/")[0]:
        raise ValueError(
            f"{written!r}: one wildcard may stand in the first of three labels or more, as in *.example.com"
        )
    # No host has a label this long, so the stand-in cannot be mistaken for a part of one.
    stand_in = "x" * 64
    return parse_prefix(label.replace("*", stand_in) + dot + rest).replace(stand_in, "*", 1)


@built_in
def pinned_images(*, require: Literal["tag", "digest"] = "tag", **options: Unpack[ValidateOptions]) -> Policy:
    """No image is `latest`, written or implied.

    `require`: `tag` takes any other tag, or a digest; `digest` takes only a digest.

        with: {require: tag}
    """
    if require not in ("tag", "digest"):
        raise OptionError("require", f"unknown value {require!r}; use tag or digest")

    def problem(were_latest: Collection[str], image: Image) -> str | None:
        if (image.digest and image.digest not in were_latest) or (
            require == "tag" and image.tag not in (None, "latest")
        ):
            return None
        if require == "digest":
            return "has no digest; append @sha256:..."
        return f"{'uses' if image.tag else 'implies'} the tag latest; name a version or a digest"

    @validator(["pods"], options, Body(pinned_images_gate(require), names_containers=True))
    def pinned_images(request: AdmissionRequest) -> list[Violation]:
        """Images name a version."""
        were_latest = {one.partition("@")[2] for one in pinned_latest(request.object)} if require == "tag" else ()
        return list(_judge_images(request.object, partial(problem, were_latest)))

    return pinned_images


@built_in
def rewrite_registry(*, from_: str, to: str, **options: Unpack[MutateOptions]) -> Policy:
    """Pull through a mirror.

    `from`, `to`: each a registry, or a registry and path. With the values below, `nginx:1.29` becomes
    `mirror.example.com/hub/library/nginx:1.29`. An update is rewritten only where it sets a new image,
    since changing the others would restart their containers. Docker Hub's other host names count as `docker.io`.
    A mirror Pod is left alone, and so is the image `auto`, which Istio's injector replaces; both with a warning.

        with: {from: docker.io, to: mirror.example.com/hub}
    """
    with checking("from_"):
        source = parse_prefix(from_)
    with checking("to"):
        target = parse_prefix(to)
    # Docker Hub has several names, and a policy may turn one into another.
    renames_hub = source == target == DOCKER_HUB and from_.lower() != to.lower()
    if not renames_hub and (source == target or source.startswith(f"{target}/")):
        raise OptionError(
            "to", f"{target} contains {source}, so a second pass could rewrite again; use another registry"
        )

    updates = {"UPDATE", "*"} & {str(operation).upper() for operation in as_list(options.get("operations", "*"))}

    resources = ["pods", "pods/ephemeralcontainers"] if updates else ["pods"]
    native = partial(rewrite_registry_form, source, target)
    body = Body(rewrite_registry_gate(source, target), native=native, edits_containers=True)

    @mutator(resources, options, body, operations=["CREATE", "UPDATE"])
    def rewrite_registry(request: AdmissionRequest) -> None:
        """Images are pulled through a mirror."""
        running = {(name, holder.get(key)) for _, name, holder, key in image_fields(request.old_object or {})}
        for _, name, holder, key in image_fields(request.object):
            try:
                image = parse_image(holder.get(key, ""))
            except ValueError:
                continue
            if (
                (name, holder[key]) in running
                or not image.is_from(source)
                or (image.is_from(target) and not renames_hub)
            ):
                continue
            if warn_of_mirror(request):
                return
            if holder[key] == PLACEHOLDER_IMAGE:
                request.warn(
                    f"{name}: the image {PLACEHOLDER_IMAGE} is left alone, since it is a placeholder for an injector"
                )
                continue
            # A registry alone is no image, so a repository that `from` names whole keeps its last component.
            cut = source.rpartition("/")[0] if image.name == source and "/" not in target else source
            holder[key] = (to.lower().rstrip("/") if renames_hub else target) + str(image).removeprefix(cut)

    return rewrite_registry


def _judge_images(pod: dict[str, Any], problem: Callable[[Image], str | None]) -> Iterator[Violation]:
    for path, name, holder, key in image_fields(pod):
        try:
            found = problem(parse_image(holder.get(key, "")))
        except ValueError as error:
            yield Violation(f"{name}: the image {error}", path)
            continue
        if found:
            yield Violation(f"{name}: the image {holder[key]} {found}", path)
