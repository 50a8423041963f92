"""What the server and a worker say to each other: MessagePack on a socket, each message after its length."""

import asyncio
from collections.abc import Callable
from typing import Any, cast

import msgspec

from webhookd.admission.review import Attributes, Review
from webhookd.engine.answer import Answer
from webhookd.policy.context import Deadline
from webhookd.policy.store import Row
from webhookd.worker.description import Description

_LENGTH_BYTES = 4
_NULL = msgspec.Raw(b"null")
_encode_json = msgspec.json.Encoder().encode
_decode_attributes = msgspec.json.Decoder(Attributes).decode


class Message(msgspec.Struct, array_like=True, tag=True, gc=False):
    pass


class Job(Message):
    """Work that gets exactly one Replied."""

    slot: int  # in the shared memory; a later job uses it again
    number: int  # which no other job of this worker has
    start_by: float
    deadline: Deadline
    names: list[str]  # of the policies, or of the one conversion


class Run(Job):
    attributes: bytes  # without the two objects, which the worker would otherwise have to scan twice
    object: memoryview
    old_object: memoryview
    item: str = ""  # of a set, which configures the one policy that is named

    @classmethod
    def of(cls, names: list[str], review: Review, deadline: Deadline, item: str = "") -> "Run":
        rest = _encode_json(msgspec.structs.replace(review.attributes, object=_NULL, old_object=_NULL))
        objects = memoryview(review.encoded), memoryview(review.attributes.old_object)
        return cls(0, 0, deadline.start_by(), deadline, names, rest, *objects, item)

    def review(self) -> Review:
        new, old = msgspec.Raw(self.object), msgspec.Raw(self.old_object)
        return Review(msgspec.structs.replace(_decode_attributes(self.attributes), object=new, old_object=old))


class Convert(Job):
    objects: bytes
    version: str


class Configure(Job):
    """The answer's `edited` describes the policy that a set's item makes, or its `reason` says why there is none."""

    item: str


class CacheRows(Message):
    cache: str  # its key
    rows: list[Row]
    begins: bool = False  # these are the first rows of a new copy
    ends: bool = False  # the new copy is complete, and replaces the old one
    problem: str | None = None  # why the server has no objects to copy


class Fetched(Message):
    number: int
    object: bytes  # JSON; null if there is none
    error: str | None = None


class Lead(Message):
    until: float  # when the leader tasks must stop, unless another Lead comes; 0 stops them now


class Loaded(Message):
    description: Description


class LoadFailed(Message):
    error: str


class Replied(Message):
    number: int
    answers: list[Answer]


class Checked(Message):
    name: str
    failure: str | None


class Clogged(Message):
    """Calls that were abandoned are not ending."""

    name: str


class Fetch(Message):
    number: int
    cache: str
    name: str
    namespace: str


class TaskFailed(Message):
    name: str
    cause: str


class TasksEnded(Message):
    pass


ToWorker = Run | Convert | Configure | CacheRows | Fetched | Lead
ToServer = Loaded | LoadFailed | Replied | Checked | Clogged | Fetch | TaskFailed | TasksEnded


def _as_built_in(value: object) -> object:
    """Users' files may give a subclass where we expect a string or a number."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return value + 0
    raise TypeError(f"a {type(value).__name__} cannot be sent to the server")


_encode = msgspec.msgpack.Encoder(enc_hook=_as_built_in).encode


def frame(message: Message) -> bytes:
    encoded = _encode(message)
    return len(encoded).to_bytes(_LENGTH_BYTES) + encoded


class Channel(asyncio.Protocol):
    def __init__(self, incoming: Any, receive: Callable[[Any], None], closed: Callable[[], None]) -> None:
        """`incoming` is ToWorker or ToServer."""
        self.has_room = asyncio.Event()
        self.bytes_sent = self.bytes_received = 0
        self._decode = msgspec.msgpack.Decoder(incoming).decode
        self._receive = receive
        self._closed = closed
        self._partial = bytearray()
        self._outgoing: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._loop = asyncio.get_running_loop()
        self._transport = cast(asyncio.Transport, transport)
        self.has_room.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed()

    def pause_writing(self) -> None:
        self.has_room.clear()

    def resume_writing(self) -> None:
        self.has_room.set()

    def send(self, message: Message) -> None:
        """Messages leave together at the end of the loop's turn, since each write wakes the other process."""
        if not self._outgoing:
            self._loop.call_soon(self._flush)
        self._outgoing.append(framed := frame(message))
        self.bytes_sent += len(framed)

    def _flush(self) -> None:
        outgoing, self._outgoing = self._outgoing, []
        if not self._transport.is_closing():
            self._transport.write(b"".join(outgoing))

    def close(self) -> None:
        if hasattr(self, "_transport"):
            self._transport.abort()

    def data_received(self, data: bytes) -> None:
        self.bytes_received += len(data)
        if self._partial:
            self._partial += data
            if len(self._partial) < _LENGTH_BYTES + int.from_bytes(self._partial[:_LENGTH_BYTES]):
                return
            view, self._partial = memoryview(self._partial), bytearray()
        else:
            view = memoryview(data)
        while len(view) >= _LENGTH_BYTES and len(view) >= (end := _LENGTH_BYTES + int.from_bytes(view[:_LENGTH_BYTES])):
            self._receive(self._decode(view[_LENGTH_BYTES:end]))
            view = view[end:]
        self._partial += view
