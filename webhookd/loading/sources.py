"""From the sources that a person names to one PolicySet."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from webhookd.documents.text import files_under, read_text
from webhookd.engine.policy_set import PolicySet
from webhookd.errors import LoadError, closest
from webhookd.loading.assembly import SetInFile, assemble
from webhookd.loading.python_files import definitions_in, load_module, locate_module
from webhookd.policy.definition import Policy

_YAML_SUFFIXES = (".yaml", ".yml")
_SUFFIXES = (".py", *_YAML_SUFFIXES)
_TEST_FILES = ("test_*.py", "*_test.py", "conftest.py")
# At the top level of a file: a decorator, or an assignment that calls one of them or the library.
_DEFINES_A_POLICY = re.compile(
    r"^(@|\w[^=\n]*=.*?\b)(\w+\.)*(validate|mutate|library\.\w+)\(|^from webhookd\.library import", re.M
)


def load(
    sources: Iterable[str | os.PathLike[str] | Policy], *, offline: bool = False, takes_sets: bool = False
) -> PolicySet:
    """Raises LoadError. Nothing is half loaded: one bad file stops all.

    Only `offline` takes Kubernetes' policies and Helm values files. It takes policy sets too.
    """
    digest = hashlib.sha256()
    found: dict[int, Any] = {}
    read: dict[Path, list[Any]] = {}
    warnings: list[str] = []
    for source in sources:
        if isinstance(source, Policy):
            found[id(source)] = source
            continue
        items = []
        for path, root in _files_of(os.fspath(source), warnings):
            if path.resolve() not in read:
                text = read_text(path)
                digest.update(text.encode())
                read[path.resolve()] = _load_file(path, root, text, offline=offline)
            items += read[path.resolve()]
        if not items:
            raise LoadError(
                f"{source}: holds no policy; decorate a function with @validate or @mutate, "
                "or list built-ins under `policies:` in a .yaml file" + "".join(f"\n{text}" for text in warnings)
            )
        found.update({id(item): item for item in items})
    sets = [item for item in found.values() if isinstance(item, SetInFile)]
    if sets and not (offline or takes_sets):
        raise LoadError(f"{sets[0].origin}: apply this object with kubectl, or put only its spec in a policy file")
    others = [item for item in found.values() if not isinstance(item, SetInFile)]
    files = assemble(others, digest.hexdigest(), warnings, offline=offline)
    if not sets:
        return files
    from webhookd.loading.set_files import with_sets_in_files

    return with_sets_in_files(files, sets)


def source_files(sources: Iterable[str]) -> list[Path]:
    return [path for source in sources for path, _ in _files_of(source, [])]


def holds_only_yaml(sources: Sequence[str]) -> bool:
    """Tell without importing anything, which looking for a module would do."""
    return all(map(os.path.exists, sources)) and all(path.suffix.lower() != ".py" for path in source_files(sources))


def _load_file(path: Path, root: Path, text: str, *, offline: bool) -> list[Any]:
    if path.suffix.lower() in _YAML_SUFFIXES:
        from webhookd.loading.yaml_files import load_yaml  # brings in the whole library

        return load_yaml(text, str(path), offline=offline)
    return list(definitions_in(load_module(path, root, text)))


def _files_of(source: str, warnings: list[str]) -> Iterator[tuple[Path, Path]]:
    """Yield each file, with the folder that its imports start from."""
    path = Path(source)
    if not source:
        raise LoadError("a source is empty; name a file, a folder or a module")
    if not os.path.exists(path):
        path = locate_module(source) or path
    if os.path.isdir(path):
        for file in files_under(path, _SUFFIXES):
            if not _is_test(file):
                yield file, path
            elif _DEFINES_A_POLICY.search(read_text(file)):
                warnings.append(f"{file}: skipped as a test, though it seems to define a policy; rename it to load it")
    elif not os.path.exists(path):
        nearby = path.parent.glob("*") if os.path.isdir(path.parent) else ()
        siblings = [str(sibling) for sibling in nearby if sibling.suffix in _SUFFIXES or sibling.is_dir()]
        hint = f"; did you mean {meant!r}?" if (meant := closest(source, siblings)) else ""
        raise LoadError(f"{source}: no such file, folder or importable module{hint}")
    elif path.suffix.lower() in _SUFFIXES:
        yield path, path.parent
    else:
        raise LoadError(f"{source}: a policy file's name ends in .py, .yaml or .yml; rename it")


def _is_test(path: Path) -> bool:
    """By its name and its text, since test_namespaces.py may well be a policy."""
    named = any(fnmatch(path.name, pattern) for pattern in _TEST_FILES)
    return named and bool(re.search(r"def test|pytest|unittest|webhookd\.testing", read_text(path)))
