"""Answering ConversionReviews with the users' functions."""

import inspect
from collections.abc import Sequence
from time import monotonic
from typing import Any

import msgspec

from webhookd.admission.conversion import decode_conversion
from webhookd.engine.invoke import CallFailed, Invoker
from webhookd.kube.builtin_resources import guess_plural, split_api_version
from webhookd.logs import RateLimit, log
from webhookd.policy.extensions import Conversion

_SHARE_OF_TIMEOUT = 0.9


class Converter:
    def __init__(self, conversions: Sequence[Conversion]) -> None:
        self._invokers = {conversion.name: Invoker(_for_all_objects(conversion)) for conversion in conversions}
        self._log_limit = RateLimit()

    async def answer(self, body: bytes, timeout: float) -> tuple[bool, bytes]:
        """Whether it worked, and the reply."""
        review, ends = decode_conversion(body), monotonic() + timeout * _SHARE_OF_TIMEOUT
        wanted = review.request.desired_api_version
        objects = [obj for obj in review.request.objects if obj.get("apiVersion") != wanted]
        group, version = split_api_version(wanted)
        name = self._crd_name(group, str(objects[0].get("kind"))) if objects else group
        try:
            if objects:
                if name not in self._invokers:
                    raise CallFailed(f'is missing; add a function with @convert("{name}")')
                await self._invokers[name](objects, version, timeout=ends - monotonic())
            for obj in objects:
                obj["apiVersion"] = wanted
            try:
                return True, review.succeeded()
            except (TypeError, ValueError, msgspec.EncodeError):
                raise CallFailed("left an object that is not JSON") from None
        except CallFailed as failure:
            message = f"the conversion of {name} {failure}"
            if self._log_limit.take():
                log.error(message)
            return False, review.failed(": ".join(filter(None, [message, failure.private_detail])))

    def _crd_name(self, group: str, kind: str) -> str:
        """A review gives the kind and not the plural. An irregular plural is found by its first letters."""
        guess = f"{guess_plural(kind)}.{group}"
        in_group = [name for name in self._invokers if name.partition(".")[2] == group]
        alike = [name for name in in_group if name.startswith(kind.lower()[:-2])]
        return alike[0] if guess not in in_group and len(alike) == 1 else guess


def _for_all_objects(conversion: Conversion) -> Any:
    def check(result: object) -> None:
        if result is not None:
            raise CallFailed(f"returned a {type(result).__name__}; edit the object in place and return nothing")

    def plain(objects: list[dict[str, Any]], version: str) -> None:
        for obj in objects:
            check(conversion.function(obj, version))

    async def awaiting(objects: list[dict[str, Any]], version: str) -> None:
        for obj in objects:
            check(await conversion.function(obj, version))

    return awaiting if inspect.iscoroutinefunction(conversion.function) else plain
