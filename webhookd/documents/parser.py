"""Parsing YAML and JSON into plain data. It reads YAML as events, so it can stop deep nesting and aliases early."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from webhookd.documents.scalars import resolve
from webhookd.errors import LoadError
from webhookd.field_paths import follow

MAX_DEPTH = 200
MAX_ALIASED_VALUES = 100_000
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", f"{_TAG}str", f"{_TAG}timestamp", f"{_TAG}binary")
_MERGE = object()
_TEMPLATE = re.compile(r"^[^#\n\"']*\{\{", re.MULTILINE)
_TEMPLATE_HINT = "this is an unrendered template; render it first, as in `helm template CHART | webhookd ... -`"
_SLIPS = {
    "```": "remove the Markdown fence",
    "\u00a0": "replace the no-break space with a plain one",
    " // ": "JSON and YAML have no // comments",
    "\t": "indent with spaces, not tabs",
}
# JSON's text may hold these, which YAML would take for the end of a line.
_YAML_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}

Place = tuple[int, str | None]  # a line, and how an unquoted scalar was written


@dataclass
class Document:
    file: str
    line: int
    like_kubectl: bool = False  # of two values for a key the later wins, a merged one too
    data: Any = None
    notes: list[str] = field(default_factory=list)
    _places: dict[int, tuple[Any, dict[Any, Place]]] = field(default_factory=dict)

    def places(self, container: Any) -> dict[Any, Place]:
        # Holding the container keeps its id from being reused.
        return self._places.setdefault(id(container), (container, {}))[1]

    def line_of(self, container: Any, key: Any = None) -> int:
        """The line of a key, or else of the container's start."""
        places = self.places(container)
        return (places.get(key) or next(iter(places.values()), (self.line, None)))[0]

    def line_of_field(self, obj: Any, path: str | None) -> int:
        """The line of a field, or of its closest parent that is written."""
        passed, _ = follow(obj, path or "")
        return self.line_of(*passed[-1]) if passed else self.line_of(obj)

    def as_written(self, container: Any, key: Any) -> str | None:
        """`1.10` and `off`, where the data holds 1.1 and False."""
        return self.places(container).get(key, (0, None))[1]

    def error(self, container: Any, key: Any, problem: str) -> LoadError:
        return LoadError(f"{self.file}:{self.line_of(container, key)}: {problem}")


class _Builder:
    def __init__(self, document: Document, events: Iterator[Any]) -> None:
        self._document = document
        self._events = events
        self._anchors: dict[str, tuple[Any, str | None]] = {}
        self._aliased = 0

    def _fail(self, event: Any, problem: str) -> LoadError:
        return LoadError(f"{self._document.file}:{event.start_mark.line + 1}: {problem}")

    def value(self, event: Any, depth: int = 0) -> tuple[Any, str | None]:
        value: Any
        kind, written = type(event), None
        if kind is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise self._fail(event, f"*{event.anchor} names no anchor above it; quote it if it is text")
            value, written = self._anchors[event.anchor]
            return self._copy(value, event, depth), written
        if event.tag and event.tag != "!" and not event.tag.startswith(_TAG):
            raise self._fail(event, f"the tag {event.tag} is not supported; quote the value if it is text")
        if kind is yaml.ScalarEvent:
            value = event.value
            if event.implicit[0] or (event.tag and event.tag not in _TEXT_TAGS):
                value, written = resolve(value), value
        elif depth > MAX_DEPTH:
            raise self._fail(event, f"nested more than {MAX_DEPTH} levels deep")
        else:
            value = self._mapping(depth + 1) if kind is yaml.MappingStartEvent else self._sequence(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = (value, written)
        return value, written

    def _sequence(self, depth: int) -> list[Any]:
        items: list[Any] = []
        places = self._document.places(items)
        while type(event := next(self._events)) is not yaml.SequenceEndEvent:
            value, written = self.value(event, depth)
            places[len(items)] = (event.start_mark.line + 1, written)
            items.append(value)
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        places = self._document.places(mapping)
        own_keys = set()
        while type(event := next(self._events)) is not yaml.MappingEndEvent:
            # Nearly every key is a plain word, which is its own text.
            is_plain = type(event) is yaml.ScalarEvent and not (event.anchor or event.tag) and event.value != "<<"
            key = event.value if is_plain else self._key(event, depth)
            value, written = self.value(next(self._events), depth)
            if key is _MERGE:
                self._merge(mapping, value, event)
                continue
            if key in own_keys:
                duplicate = self._fail(event, f"duplicate key {key!r}, first on line {places[key][0]}; remove one")
                if not self._document.like_kubectl:
                    raise duplicate
                self._document.notes.append(str(duplicate))
            own_keys.add(key)
            mapping[key], places[key] = value, (event.start_mark.line + 1, written)
        return mapping

    def _key(self, event: Any, depth: int) -> Any:
        key, written = self.value(event, depth)
        if isinstance(key, dict | list):
            raise self._fail(event, _TEMPLATE_HINT if isinstance(key, dict) else "a key must be text, not a list")
        return _MERGE if written == "<<" else key if written is None else written

    def _merge(self, mapping: dict[str, Any], sources: Any, event: Any) -> None:
        kept = set() if self._document.like_kubectl else set(mapping)
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                raise self._fail(event, "<< takes a mapping or a list of mappings")
            for key in [key for key in source if key not in kept]:
                kept.add(key)
                mapping[key] = source[key]
                self._document.places(mapping)[key] = self._document.places(source)[key]

    def _copy(self, value: Any, event: Any, depth: int) -> Any:
        self._aliased += 1 + (len(value) // 100 if isinstance(value, str) else 0)
        if self._aliased > MAX_ALIASED_VALUES or depth > MAX_DEPTH:
            raise self._fail(event, f"aliases expand too far (over {MAX_ALIASED_VALUES:,} values); write fewer of them")
        copied: Any
        if isinstance(value, dict):
            copied = {key: self._copy(item, event, depth + 1) for key, item in value.items()}
        elif isinstance(value, list):
            copied = [self._copy(item, event, depth + 1) for item in value]
        else:
            return value
        self._document.places(copied).update(self._document.places(value))
        return copied


def parse_documents(text: str, file: str, *, like_kubectl: bool = False) -> Iterator[Document]:
    """The documents that are not empty. Raises LoadError on reaching one that cannot be read."""
    if (json_documents := _split_json(text)) is not None:
        for line, source, data in json_documents:
            yield _json_document(Document(file, line, like_kubectl, data), source)
        return
    try:
        yield from _parse_yaml(text, file, like_kubectl)
    except yaml.YAMLError as error:
        raise _syntax_error(error, text, file) from None


def _parse_yaml(text: str, file: str, like_kubectl: bool) -> Iterator[Document]:
    events: Iterator[Any] = iter(_LOADER(text).get_event, None)
    for event in events:
        if type(event) is yaml.DocumentStartEvent:
            first: Any = next(events)
            document = Document(file, first.start_mark.line + 1, like_kubectl)
            document.data = _Builder(document, events).value(first)[0]
            if document.data is not None:
                yield document


def _split_json(text: str) -> list[tuple[int, str, Any]] | None:
    """JSON objects one after another, as `jq` prints them. That is not YAML, but kubectl reads it."""
    found, position, line = [], 0, 1
    for start in re.finditer(r"\S", text):
        if start.start() >= position:
            if start.group() != "{":
                return None
            line += text.count("\n", position, start.start())
            try:
                data, position = json.JSONDecoder().raw_decode(text, start.start())
            except (ValueError, RecursionError):
                return None
            found.append((line, text[start.start() : position], data))
            line += found[-1][1].count("\n")
    return found


def _json_document(document: Document, source: str) -> Document:
    """Read again as YAML, for the lines. Some JSON is not YAML (a surrogate pair), and goes without."""
    try:
        parsed = next(_parse_yaml(source.translate(_YAML_BREAKS), document.file, document.like_kubectl))
    except yaml.YAMLError:
        level = [document.data]
        for _ in range(MAX_DEPTH):
            containers = (found.values() if isinstance(found, dict) else found for found in level)
            level = [item for items in containers for item in items if isinstance(item, dict | list)]
        if level:
            raise LoadError(f"{document.file}:{document.line}: nested more than {MAX_DEPTH} levels deep") from None
        return document
    parsed.line = document.line
    for _, places in parsed._places.values():
        places.update({key: (line + document.line - 1, written) for key, (line, written) in places.items()})
    return parsed


def _syntax_error(error: yaml.YAMLError, text: str, file: str) -> LoadError:
    if template := _TEMPLATE.search(text):
        return LoadError(f"{file}:{text.count(chr(10), 0, template.end()) + 1}: {_TEMPLATE_HINT}")
    if isinstance(error, yaml.reader.ReaderError):
        line = text.encode().count(b"\n", 0, error.position) + 1
        return LoadError(f"{file}:{line}: holds a control character; remove it, or save the file as UTF-8 text")
    mark = getattr(error, "problem_mark", None)
    line = mark.line + 1 if mark else 1
    nearby = "\n".join(text.split("\n")[max(0, line - 2) : line])
    hint = next(
        (f"; {fix}" for sign, fix in _SLIPS.items() if sign in nearby), "; check the indentation and the quotes"
    )
    return LoadError(f"{file}:{line}: not valid YAML: {getattr(error, 'problem', error)}{hint}")
