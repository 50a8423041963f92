"""Finding the syntax tree of a loaded function, and making sure that it is the code that was loaded."""

import ast
import math
import sys
import sysconfig
import tokenize
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from webhookd.policy.introspection import LOADED_TEXT
from webhookd.python_gates.values import Unseen

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
ComprehensionNode = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
OWN_FOLDER = str(Path(__file__).parents[1])
_HEAP_TYPE = 1 << 9
_STANDARD = sysconfig.get_path("stdlib")


@dataclass(frozen=True, eq=False)
class Scope:
    node: FunctionNode | ComprehensionNode
    function: FunctionType  # the loaded one that it is, or is written in

    @cached_property
    def own_names(self) -> frozenset[str]:
        if isinstance(self.node, ComprehensionNode):
            targets = (part for clause in self.node.generators for part in ast.walk(clause.target))
            return frozenset(part.id for part in targets if isinstance(part, ast.Name))
        nodes = list(walk_scope(self.node))
        of_comprehensions = {
            part for one in nodes if isinstance(one, ast.comprehension) for part in ast.walk(one.target)
        }
        return frozenset(name for node in nodes if node not in of_comprehensions and (name := name_bound_by(node)))

    @cached_property
    def is_generator(self) -> bool:
        return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in walk_scope(self.node))

    @cached_property
    def last_uses(self) -> Mapping[str, float]:
        """The line after which each name is no longer read."""
        last: dict[str, float] = {}

        def visit(node: ast.AST, at_least: float) -> None:
            if isinstance(node, FunctionNode | ast.GeneratorExp) and node is not self.node:
                at_least = math.inf
            elif isinstance(node, ast.For | ast.AsyncFor):
                at_least = max(at_least, (node.end_lineno or 0) + 0.5)
            elif isinstance(node, ast.Name):
                last[node.id] = max(last.get(node.id, 0), at_least, node.lineno)
            for child in ast.iter_child_nodes(node):
                visit(child, at_least)

        visit(self.node, 0)
        return last

    def ends_its_line(self, statement: ast.stmt) -> bool:
        return self._last_columns.get(statement.end_lineno, 0) <= (statement.end_col_offset or 0)

    @cached_property
    def _last_columns(self) -> Mapping[int | None, int]:
        names = sorted((node.lineno, node.col_offset) for node in ast.walk(self.node) if isinstance(node, ast.Name))
        return dict(names)

    def names_only_in(self, loop: ast.AST) -> set[str]:
        inside = Counter(node.id for node in ast.walk(loop) if isinstance(node, ast.Name))
        return {name for name, count in inside.items() if count == self._mentions[name]}

    @cached_property
    def _mentions(self) -> Counter[str]:
        return Counter(
            node.id if isinstance(node, ast.Name) else name_bound_by(node) or "" for node in ast.walk(self.node)
        )


def walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yield what is in a function, but not what is in the functions inside it."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, FunctionNode | ast.ClassDef):
            yield from walk_scope(child)


def name_bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
            return name
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.ExceptHandler():
            return node.name
        case ast.MatchAs() | ast.MatchStar():
            return node.name
        case ast.MatchMapping():
            return node.rest
    return None


def is_library(file: str) -> bool:
    """Whether it is Python's or ours. What pip installed is not told apart here, since policies may be installed."""
    return file.startswith((f"{OWN_FOLDER}/", "<")) or (file.startswith(_STANDARD) and "-packages" not in file)


def text_of_module(names: Mapping[str, Any]) -> str:
    if isinstance(text := names.get(LOADED_TEXT), str):
        return text
    try:
        with tokenize.open(str(names.get("__file__"))) as file:
            return file.read()
    except (OSError, SyntaxError, ValueError):
        raise Unseen("its source cannot be read") from None


@lru_cache(256)
def parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        raise Unseen("its file has changed since it was loaded") from None


@lru_cache(256)
def _functions_in(text: str) -> tuple[set[CodeType], dict[tuple[str, int], list[FunctionNode]]]:
    """Return the code of each function, and its nodes by name and first line."""
    codes, nodes = set(), dict[tuple[str, int], list[FunctionNode]]()
    waiting = [compile(parsed(text), "", "exec", dont_inherit=True)]
    while waiting:
        codes.add(code := waiting.pop())
        waiting += (constant for constant in code.co_consts if isinstance(constant, CodeType))
    for node in ast.walk(parsed(text)):
        if isinstance(node, ast.Lambda):
            nodes.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            nodes.setdefault((node.name, (*node.decorator_list, node)[0].lineno), []).append(node)
    return codes, nodes


def scope_of(function: FunctionType) -> Scope:
    """It goes by the code object, so it finds a decorator's wrapper and not what that wraps."""
    code = function.__code__
    codes, nodes = _functions_in(text_of_module(function.__globals__))
    if code not in codes:
        raise Unseen("the source of that function is not the code that was loaded")
    if len(found := nodes.get((code.co_name, code.co_firstlineno), [])) != 1:
        raise Unseen("several lambdas share its line")
    return Scope(found[0], function)


def known_name(thing: object) -> str:
    """Return `module.name` for a function or a class of Python's or ours, whatever name it is bound to."""
    if type(thing) is FunctionType:
        code, module = thing.__code__, sys.modules.get(thing.__globals__.get("__name__", ""))
        is_its_own = module and vars(module) is thing.__globals__ and is_library(code.co_filename)
        return f"{thing.__globals__['__name__']}.{code.co_qualname}" if is_its_own else ""
    if type(thing) is BuiltinFunctionType and type(thing.__self__) is ModuleType:
        return f"{thing.__self__.__name__}.{thing.__name__}"
    if type(thing) is type and (not thing.__flags__ & _HEAP_TYPE or thing.__module__ == "itertools"):
        return f"{thing.__module__}.{thing.__qualname__}"
    return ""


def is_patched(cls: type) -> bool:
    """Whether a class of ours or of Python's has been given a method or a value from elsewhere."""
    for name, member in (item for base in cls.__mro__ for item in vars(base).items()):
        function = member.fget if type(member) is property else getattr(member, "__func__", member)
        if type(function) is FunctionType:
            if not is_library(function.__code__.co_filename):
                return True
        elif not (name.startswith("_") or type(member).__name__.endswith(("_descriptor", "_tuplegetter"))):
            return True
    return False
