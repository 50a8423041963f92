"""Reading manifests from files, folders and standard input. One bad file does not hide the others."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from webhookd.documents.parser import Document, parse_documents
from webhookd.documents.text import decode_text, files_under, read_text
from webhookd.errors import LoadError
from webhookd.field_paths import follow
from webhookd.kube.objects import Object
from webhookd.offline.kustomize import advice_on, is_kustomization, patches_of

_SUFFIXES = (".yaml", ".yml", ".json")
_TOOL_GROUPS = ("kustomize.config.k8s.io/",)
_TOOL_FILES = ("chart", "kustomization")
_HELM_SOURCE = re.compile(r"# Source: (\S.*)")


@dataclass(frozen=True)
class Manifest:
    obj: Object
    document: Document
    source: str = ""  # the chart's template that it was rendered from

    def describe(self, field: str | None, problem: str) -> str:
        return f"{self.document.file}:{self.line(field)}: {problem}{self.from_source}"

    @property
    def origin(self) -> str:
        """The file to open. For Helm's output on standard input, that is the template."""
        return self.source if self.source and self.document.file == "-" else self.document.file

    @property
    def from_source(self) -> str:
        return f" [{self.source}]" if self.source else ""

    def line(self, field: str | None = None) -> int:
        return self.document.line_of_field(self.obj, field)


@dataclass
class Inputs:
    manifests: list[Manifest] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # notes that are errors under --strict
    errors: list[str] = field(default_factory=list)


def read_inputs(names: Iterable[str], *, skip_others: bool = False) -> Inputs:
    inputs = Inputs()
    for name in dict.fromkeys(names):
        try:
            if name != "-" and os.path.isdir(name):
                _read_folder(Path(name), inputs)
            else:
                _read_file(name, inputs, skip_others=skip_others)
        except LoadError as error:
            inputs.errors.append(str(error))
    return inputs


def _read_folder(folder: Path, inputs: Inputs) -> None:
    hidden: list[Path] = []
    paths, patches = list(files_under(folder, _SUFFIXES, hidden)), set[Path]()
    for path in filter(is_kustomization, paths):
        try:
            own = patches_of(path)
        except LoadError:
            continue  # reported when the file is read below
        patches.update(own)
        if own:
            inputs.errors.append(f"{path}: its patches cannot be judged as they stand; {advice_on(path)}")
        else:
            inputs.doubts.append(f"{path}: its files are judged as they stand; for the result, {advice_on(path)}")
    for path in paths:
        if not patches or path.resolve() not in patches:
            _read_file(str(path), inputs, skip_others=True)
    if noted := [str(path) for path in hidden if path.name != ".git" and not path.name.startswith("..")]:
        inputs.skipped.append(f"skipped the dot-folders {', '.join(noted)}; name one to have it read")


def _sources_by_line(text: str) -> list[str]:
    """Return, for each line, the template that Helm names at the start of its document."""
    sources = [""]
    for line in text.split("\n") if "# Source: " in text else ():
        named = _HELM_SOURCE.fullmatch(line)
        sources.append(sources[-1] if not named and line.rstrip() != "---" else named[1].strip() if named else "")
    return sources


def _read_file(name: str, inputs: Inputs, *, skip_others: bool) -> None:
    found_before, banners = len(inputs.manifests), []
    try:
        text = decode_text(sys.stdin.buffer.read(), name) if name == "-" else read_text(Path(name))
        sources = _sources_by_line(text)
        for document in parse_documents(text, name, like_kubectl=True):
            inputs.skipped += document.notes
            if (
                isinstance(document.data, dict)
                and "Pulled" in document.data
                and {*document.data} <= {"Pulled", "Digest"}
            ):
                banners.append(f"{name}:{document.line}: skipped Helm's lines about pulling the chart")
            elif not _is_for_another_tool(document):
                for obj in _objects_in(document.data):
                    _accept(obj, document, sources[min(document.line, len(sources) - 1)], inputs)
            elif (
                skip_others
                or len(inputs.manifests) > found_before
                or Path(name).stem.lower() in (*_TOOL_FILES, "values")
            ):
                inputs.skipped.append(f"{name}:{document.line}: skipped, since it is not a Kubernetes object")
            else:
                inputs.errors.append(f"{name}:{document.line}: not a Kubernetes object; it needs apiVersion and kind")
        # With nothing after the banner, Helm has failed, and that must not look like a pass.
        inputs.skipped += banners if len(inputs.manifests) > found_before else ()
        if name != "-" and is_kustomization(Path(name)) and not skip_others:
            inputs.doubts.append(f"{name}: nothing that it lists was judged; {advice_on(Path(name))}")
    except LoadError as error:
        inputs.errors.append(str(error))


def _is_for_another_tool(document: Document) -> bool:
    data = document.data
    if isinstance(data, list):
        return not any(isinstance(item, dict) and "apiVersion" in item for item in data)
    if not isinstance(data, dict) or str(data.get("apiVersion")).startswith(_TOOL_GROUPS):
        return True
    if "metadata" not in data and Path(document.file).stem.lower() in _TOOL_FILES:
        return True
    # With any of these it was meant as an object, and what it lacks is an error.
    return "apiVersion" not in data and not ("kind" in data and {"metadata", "spec"} & data.keys())


def _objects_in(data: Any) -> Iterator[Any]:
    is_list = isinstance(data, dict) and str(data.get("kind")).endswith("List") and "items" in data
    items = data["items"] or [] if is_list else data
    if not isinstance(items, list):
        yield data
        return
    for item in items:
        if is_list and isinstance(item, dict) and data["kind"] != "List":
            item.setdefault("kind", data["kind"].removesuffix("List"))
            item.setdefault("apiVersion", data.get("apiVersion"))
        yield from _objects_in(item)


def _accept(obj: Any, document: Document, source: str, inputs: Inputs) -> None:
    manifest = Manifest(obj, document, source)
    if problem := object_problem(obj):
        inputs.errors.append(manifest.describe(*problem))
    else:
        inputs.manifests.append(manifest)


def object_problem(obj: Any) -> tuple[str, str] | None:
    """The field and the reason for which the API server would refuse it before any policy is asked."""
    if not isinstance(obj, dict):
        return "", "not a Kubernetes object"
    for key in ("apiVersion", "kind"):
        if not (isinstance(obj.get(key), str) and obj[key]):
            return key, f"the object has no {key}; add one"
    metadata = obj.get("metadata") or {}
    if not isinstance(metadata, dict):
        return "metadata", "metadata must be a mapping"
    paths = ("spec.jobTemplate.spec.template.spec", "spec.template.spec", "spec")
    path = next((path for path in paths if follow(obj, path)[1]), "spec")
    if "." not in obj["apiVersion"] and isinstance(spec := follow(obj, path)[1], dict):
        for key in ("containers", "initContainers", "volumes"):
            if not isinstance(items := spec.get(key) or [], list) or not all(isinstance(item, dict) for item in items):
                return f"{path}.{key}", f"{path}.{key} must be a list of mappings; start each item with `- name:`"
    texts = {f"metadata.{key}": metadata.get(key) for key in ("name", "generateName", "namespace")}
    for key in ("labels", "annotations"):
        if not isinstance(metadata.get(key), dict | None):
            return f"metadata.{key}", f"metadata.{key} must be a mapping"
        texts.update({f"metadata.{key}[{name}]": value for name, value in (metadata.get(key) or {}).items()})
    return next(
        (
            (path, f"{path} must be text; put it in quotes")
            for path, value in texts.items()
            if not isinstance(value, str | None)
        ),
        None,
    )
