"""Running a Python file and finding what it defines."""

import ast
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from webhookd.errors import LoadError, exception_text
from webhookd.policy.cache import Cache
from webhookd.policy.definition import Policy
from webhookd.policy.extensions import Extension

_DEFINITIONS = (Policy, Cache, Extension)
_LOADED_TEXT = "__webhookd_text__"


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
    """Under the name that `import` would give it, so that a file that another imports runs only once."""
    root = root.absolute()
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    _add_to_path(root)
    name = ".".join(path.absolute().relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    if not _import_would_find(name, path):
        name = f"_webhookd_source_{abs(hash(path.resolve())):x}"
    if name in sys.modules and vars(sys.modules[name]).setdefault(_LOADED_TEXT, text) == text:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec) if spec else ModuleType(name)
    # Compiled from the text, because cached bytecode can outlive an edit made within the same second.
    try:
        exec(compile(tree, str(path), "exec"), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    vars(module)[_LOADED_TEXT] = text
    return module


def _add_to_path(folder: Path) -> None:
    # Last, so that a policy file named secrets.py does not replace the standard module.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()


def _import_would_find(name: str, path: Path) -> bool:
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return False
    return bool(spec and spec.origin and Path(spec.origin).resolve() == path.resolve())


def definitions_in(module: ModuleType) -> Iterator[Any]:
    """Those bound to a top-level name, or in a top-level list, tuple or dict."""
    for name, value in vars(module).items():
        if not name.startswith("__"):
            items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else [value]
            yield from (item for item in items if isinstance(item, _DEFINITIONS))


def _refuse_lost_policies(tree: ast.Module, module: ModuleType, path: Path) -> None:
    """Catch the slips by which a policy would silently not be collected."""
    decorated: dict[str, int] = {}
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            if node.name in decorated and isinstance(vars(module).get(node.name), _DEFINITIONS):
                problem = f"{node.name} replaces the one on line {decorated[node.name]}; rename one"
                raise LoadError(f"{path}:{node.lineno}: {problem}")
            if node.decorator_list:
                decorated[node.name] = node.lineno
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            function = _resolve(node.value.func, module)
            if getattr(function, "__annotations__", {}).get("return") is Policy:
                raise LoadError(f"{path}:{node.lineno}: this policy is thrown away; assign it to a name")


def _resolve(node: ast.expr, module: ModuleType) -> object:
    if isinstance(node, ast.Attribute):
        parent = _resolve(node.value, module)
        return getattr(parent, node.attr, None) if isinstance(parent, ModuleType) else None
    return vars(module).get(node.id) if isinstance(node, ast.Name) else None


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
    return LoadError(f"{place}: {type(error).__name__}: {exception_text(error)}{hint}")
