"""Running a Python file and finding what it defines."""

import ast
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from webhookd.errors import LoadError, exception_text
from webhookd.policy.cache import Cache
from webhookd.policy.definition import Policy
from webhookd.policy.extensions import Extension
from webhookd.policy.introspection import DEFINITIONS, LOADED_TEXT

_DEFINITIONS = (Policy, Cache, Extension)
_RELATIVE_IMPORT = re.compile(rb"^(\xef\xbb\xbf)?[ \t]*from \.[\w.]* import ", re.MULTILINE)
_source_folders: list[str] = []  # those that we put on sys.path, the latest last


def locate_module(name: str) -> Path | None:
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith((".py", ".yaml", ".yml")):
        return None
    _add_to_path(Path.cwd())
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError:
        return None
    except (Exception, SystemExit) as error:
        raise _load_error(error, Path(name)) from None
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    return Path(spec.origin) if spec and spec.has_location and spec.origin else None


def load_module(path: Path, root: Path, text: str) -> ModuleType:
    try:
        tree = ast.parse(text, str(path))
        module = _run(path, root, text, tree)
    except (Exception, SystemExit) as error:
        raise _load_error(error, path) from None
    _refuse_lost_policies(tree, module, path)
    return module


def _run(path: Path, root: Path, text: str, tree: ast.Module) -> ModuleType:
    """Run it under the name that `import` would give it, so that it runs only once if another file imports it."""
    root = root.absolute()
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    _add_to_path(root)
    name = ".".join(path.absolute().relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    if _uses_relative_imports(root):
        name = f"{_package_for(root)}.{name}"
    elif not _import_would_find(name, path):
        name = f"_webhookd_source_{abs(hash(path.resolve())):x}"
    if name in sys.modules and vars(sys.modules[name]).setdefault(LOADED_TEXT, text) == text:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec) if spec else ModuleType(name)
    # Compiled from the text, because cached bytecode can outlive an edit made within the same second.
    try:
        exec(compile(tree, str(path), "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    vars(module)[LOADED_TEXT] = text
    return module


def _uses_relative_imports(folder: Path) -> bool:
    """Such a folder loads as one package. Otherwise a helper would be imported twice, under two names."""
    return any(
        _RELATIVE_IMPORT.search(file.read_bytes())
        for file in folder.glob("[!.]*.py")
        if file.is_file() and os.access(file, os.R_OK)
    )


def _package_for(folder: Path) -> str:
    """Use the folder's own name if a test has imported it so, since both must then see the same objects."""
    imported = vars(sys.modules.get(folder.name, sys)).get("__path__") or ()
    if [Path(entry).resolve() for entry in imported] == [folder.resolve()]:
        return folder.name
    name = f"_webhookd_folder_{abs(hash(folder.resolve())):x}"
    spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    sys.modules.setdefault(name, importlib.util.module_from_spec(spec))
    return name


def _add_to_path(folder: Path) -> None:
    """Add the folder after the installed packages, so that a secrets.py does not replace the standard module.

    It goes before earlier sources, and their modules of the same names are forgotten: each may have a common.py.
    """
    if _source_folders[-1:] == [str(folder)]:
        return
    earlier = [source_folder for source_folder in _source_folders if source_folder != str(folder)]
    if str(folder) in _source_folders or str(folder) not in sys.path:
        sys.path[:] = [*(entry for entry in sys.path if entry not in _source_folders), str(folder), *reversed(earlier)]
        _source_folders[:] = [*earlier, str(folder)]
    own = {child.name.removesuffix(".py") for child in folder.iterdir()}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in own:
            file = str(vars(module).get("__file__") or next(iter(vars(module).get("__path__") or [""])))
            if any(file.startswith(str(Path(source_folder, name.partition(".")[0]))) for source_folder in earlier):
                del sys.modules[name]


def _import_would_find(name: str, path: Path) -> bool:
    importlib.invalidate_caches()
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return False
    return bool(spec and spec.origin and Path(spec.origin).resolve() == path.resolve())


def definitions_in(module: ModuleType) -> Iterator[Any]:
    """Those bound to a top-level name, or held in top-level lists, tuples and dicts."""
    return _definitions((value for name, value in vars(module).items() if not name.startswith("__")), set())


def _definitions(values: Iterable[Any], visited: set[int]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, _DEFINITIONS):
            yield value
        elif type(value) in (dict, list, tuple) and id(value) not in visited:
            visited.add(id(value))
            yield from _definitions(value.values() if type(value) is dict else value, visited)


def _refuse_lost_policies(tree: ast.Module, module: ModuleType, path: Path) -> None:
    collected = set(definitions_in(module))
    for definition, line in vars(module).get(DEFINITIONS, ()):
        if definition not in collected:
            raise LoadError(
                f"{path}:{line}: {definition.name} is made here and then lost; "
                "give it a top-level name of its own, or put it in a top-level list"
            )
    for node in tree.body:
        called = node.value.func if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else None
        if (name := getattr(called, "id", None) or getattr(called, "attr", None)) in ("validate", "mutate"):
            owner = vars(module).get(ast.unparse(called or node).partition(".")[0])
            if getattr(owner, "__module__", getattr(owner, "__name__", "")).startswith("webhookd"):
                raise LoadError(f"{path}:{node.lineno}: this decorates nothing; write @{name}(...) above the function")


def _load_error(error: BaseException, path: Path) -> LoadError:
    if isinstance(error, SyntaxError):
        return LoadError(f"{error.filename or path}:{error.lineno or 1}: {type(error).__name__}: {error.msg}")
    frames = traceback.extract_tb(error.__traceback__)
    folder = path.absolute().parent
    theirs = [frame for frame in frames if frame.filename == str(path) or Path(frame.filename).parent == folder]
    place = f"{theirs[-1].filename}:{theirs[-1].lineno}" if theirs else str(path)
    if isinstance(error, LoadError):
        return LoadError(f"{place}: {error}")
    hint = "; install it, or add it to the image" if isinstance(error, ModuleNotFoundError) else ""
    if isinstance(error, ModuleNotFoundError) and error.name == folder.name:
        hint = "; import a file in the same folder with `from .NAME import ...`"
    return LoadError(f"{place}: {type(error).__name__}: {exception_text(error)}{hint}")
