"""Answering ConversionReviews with the users' functions."""

from collections.abc import Awaitable, Callable

import msgspec

from webhookd.admission.conversion import decode_conversion
from webhookd.engine.answer import Answer
from webhookd.engine.conversions import find_conversion
from webhookd.engine.engine import Engine
from webhookd.engine.evaluation import Overloaded
from webhookd.engine.long_work import aside_if_large
from webhookd.kube.builtin_resources import guess_plural, split_api_version
from webhookd.logs import RateLimit, log
from webhookd.policy.context import Deadline
from webhookd.policy.extensions import Conversion

# Takes the objects as a JSON list, and the version to convert them to. The answer's `edited` is the new list.
Convert = Callable[[Conversion, bytes, str, Deadline], Awaitable[Answer]]


class Converter:
    def __init__(self, engine: Engine, convert: Convert | None) -> None:
        self.served_kinds: dict[str, str] = {}  # by CRD, as far as the API server has told us
        self._engine = engine
        self._convert = convert
        self._log_limit = RateLimit()
        self._guessed: set[str] = set()

    async def answer(self, body: bytes, timeout: float) -> tuple[bool, bytes]:
        """Return whether it worked, and the reply."""
        deadline, review = Deadline.after(timeout), await aside_if_large(len(body), decode_conversion, body)
        wanted, objects = review.request.desired_api_version, review.request.objects
        group, version = split_api_version(wanted)
        by_kind: dict[str, list[int]] = {}
        for index, obj in enumerate(objects):
            if obj.get("apiVersion") != wanted:
                by_kind.setdefault(str(obj.get("kind")), []).append(index)
        for kind, indexes in by_kind.items():
            conversion = self._find(group, kind)
            name = conversion.name if conversion else f"{guess_plural(kind)}.{group}"
            if conversion and self._convert:
                encoded = await aside_if_large(len(body), msgspec.json.encode, [objects[index] for index in indexes])
                answer = await self._convert(conversion, encoded, version, deadline)
            else:
                answer = Answer(failure="error", reason=f'is missing; add a function with @convert("{name}")')
            if answer.failure == "overloaded":
                raise Overloaded
            if answer.failure:
                message = f"the conversion of {name} {answer.reason}"[:1024]
                if self._log_limit.take():
                    log.error(message)
                return False, review.failed(": ".join(filter(None, [message, answer.private_detail])))
            results = await aside_if_large(len(body), msgspec.json.decode, answer.edited)
            for index, converted in zip(indexes, results, strict=True):
                objects[index] = converted | {"apiVersion": wanted}
        return True, await aside_if_large(len(body), review.succeeded)

    def _find(self, group: str, kind: str) -> Conversion | None:
        conversion, guessed = find_conversion(self._engine.policy_set.conversions, group, kind, self.served_kinds)
        if conversion and guessed and conversion.name not in self._guessed:
            self._guessed.add(conversion.name)
            log.warning(
                'guessing that %s holds the kind %s; say so with @convert(..., kind="...")', conversion.name, kind
            )
        return conversion
