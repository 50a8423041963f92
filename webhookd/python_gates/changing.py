"""The names that the author's functions may rebind or edit after loading. A gate cannot treat those as constants.

It compares names alone, whatever their scope, so it may take a constant for one that changes.
"""

import ast
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import ModuleType
from typing import Any, NamedTuple

from webhookd.python_gates.constants import CONTAINERS
from webhookd.python_gates.source import FunctionNode, is_library, name_bound_by, parsed, text_of_module, walk_scope
from webhookd.python_gates.values import Unseen

_EDITING_METHODS = {
    *("append", "extend", "insert", "remove", "pop", "clear", "sort", "reverse", "update", "setdefault", "popitem"),
    *("add", "discard", "difference_update", "intersection_update", "symmetric_difference_update"),
    *("__setitem__", "__delitem__", "__iadd__", "__ior__"),
}
_EDITING_FUNCTIONS = {"heappush", "heappop", "heapify", "insort", "shuffle", "setitem", "delitem", "iadd", "ior"}
_REFLECTION = {"globals", "vars", "exec", "eval", "setattr", "delattr", "__dict__", "__setattr__", "reload"}
_COPYING = {"dict", "list", "set", "tuple", "frozenset", "sorted", "copy"}
# None of these hands its arguments to a function of the author's.
_BUILT_IN = {*_COPYING, "len", "any", "all", "isinstance", "enumerate", "zip", *dir(str), *dir(dict), *dir(set)}

# A name, and whether it is about something inside its value and not that value itself.
_Target = tuple[str, bool]


class _Scan(NamedTuple):
    rebound: frozenset[str]
    edited: frozenset[_Target]
    reflection: frozenset[str]


class Changes:
    def __init__(self, own: Mapping[str, Any]) -> None:
        """`own` is the namespace of a module of the author's."""
        self._modules = [own, *_neighbours(own)]
        self._scan = _scan(tuple(sorted(map(text_of_module, self._modules))))
        self._named = [item for names in self._modules for item in _named_in(names, set())]

    def refuse_if_changing(self, name: str, value: object, *, is_attribute: bool = False) -> None:
        if self._scan.reflection:
            raise Unseen(f"a function in that file uses {min(self._scan.reflection)}, which can set any name")
        if (f".{name}" in self._scan.rebound) or (name in self._scan.rebound and not is_attribute):
            raise Unseen(f"a function gives {name} a new value")
        held = list(_containers_in(value))
        # Any other name for it, or for something that it is in, will do as well.
        for alias, other in [(name, value), *self._named]:
            edited = [other] if (alias, False) in self._scan.edited else []
            edited += list(_containers_in(other))[1:] if (alias, True) in self._scan.edited else []
            if any(one is changed and type(one) in (list, dict, set) for one in held for changed in edited):
                raise Unseen(f"a function may edit {name}")


def _named_in(names: Mapping[str, Any], seen: set[int], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield each name with its value, and so too the attributes of the objects among those."""
    for name, value in list(names.items()):
        yield name, value
        if depth < 3 and id(value) not in seen and not issubclass(type(value), ModuleType):
            seen.add(id(value))
            with suppress(AttributeError):
                yield from _named_in(object.__getattribute__(value, "__dict__"), seen, depth + 1)


def _containers_in(value: Any, depth: int = 0) -> Iterator[object]:
    if issubclass(type(value), CONTAINERS) and depth < 8:
        yield value
        if type(value) is dict or issubclass(type(value), tuple) or type(value) is list:
            for item in (
                value.values()
                if type(value) is dict
                else list(tuple.__iter__(value) if isinstance(value, tuple) else value)
            ):
                yield from _containers_in(item, depth + 1)


def _neighbours(own: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Yield the loaded modules in or under its folder that name it, or that it names."""
    file, text = str(own.get("__file__")), text_of_module(own)
    folder = os.path.join(os.path.dirname(os.path.abspath(file)), "")
    for module in list(sys.modules.values()):
        names = vars(module) if type(module) is ModuleType else {}
        other = names.get("__file__")
        if (
            isinstance(other, str)
            and names is not own
            and not is_library(other)
            and os.path.abspath(other).startswith(folder)
        ):
            with suppress(Unseen):
                if _stem(other) in _imported(text) or _stem(file) in _imported(text_of_module(names)):
                    yield names


def _stem(file: str) -> str:
    return os.path.basename(file.removesuffix("/__init__.py")).removesuffix(".py")


@lru_cache(256)
def _imported(text: str) -> set[str]:
    nodes = (node for node in ast.walk(parsed(text)) if isinstance(node, ast.alias | ast.ImportFrom))
    return {
        part
        for node in nodes
        for part in ((node.name if isinstance(node, ast.alias) else node.module) or "").split(".")
    }


@lru_cache(256)
def _scan(texts: tuple[str, ...]) -> _Scan:
    nodes = [node for text in texts for node in ast.walk(parsed(text))]
    functions = [node for node in nodes if isinstance(node, FunctionNode)]
    rebound, edited, reflection = set[str](), set[_Target](), set[str]()
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        # `ban = BAD.add` may be called at any time, wherever it stands.
        if isinstance(node, ast.Attribute) and node.attr in _EDITING_METHODS and node not in called:
            edited.update(_origins(node.value, False))
    for function in functions:
        is_constructor = getattr(function, "name", "") in ("__init__", "__post_init__")
        on_itself = set[ast.AST]()
        for node in walk_scope(function):
            if is_constructor and isinstance(node, ast.Call) and any(map(_is_self, node.args[:1])):
                on_itself.add(node.func)
            elif is_constructor and isinstance(node, ast.Attribute) and _is_self(node.value):
                on_itself.add(node)
            match node:
                case ast.Global(names=names) | ast.Nonlocal(names=names):
                    rebound.update(names)
                case ast.Attribute(ctx=ast.Store() | ast.Del()) if not (is_constructor and _is_self(node.value)):
                    rebound.add(f".{node.attr}")
                case ast.Subscript(value=holder, ctx=ast.Store() | ast.Del()) | ast.AugAssign(target=holder):
                    edited.update(_origins(holder, False))
                case ast.Attribute(value=holder, attr=method) if method in _EDITING_METHODS:
                    edited.update(_origins(holder, False))
                case ast.Call(args=[first, *_]) if _name_of(node.func) in _EDITING_FUNCTIONS | _EDITING_METHODS:
                    # Both `heappush(x, ...)` and `list.append(x, ...)`, but not `y.append(x)`.
                    if (
                        _name_of(node.func) in _EDITING_FUNCTIONS
                        or _name_of(getattr(node.func, "value", node)) in _COPYING
                    ):
                        edited.update(_origins(first, False))
        reflection |= {_name_of(node) for node in walk_scope(function) if node not in on_itself} & _REFLECTION
    sources, waiting = _sources_by_name(nodes, functions, called), list(edited)
    while waiting:
        name, is_inside = waiting.pop()
        for source, is_item in sources.get(name, ()):
            waiting += (found := set(_origins(source, is_inside or is_item)) - edited)
            edited |= found
    return _Scan(frozenset(rebound), frozenset(edited), frozenset(reflection))


def _is_self(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"


def _name_of(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _origins(node: ast.AST, is_inside: bool) -> Iterator[_Target]:
    """Yield the names whose values an edit of this expression's value, or of something inside it, may reach."""
    match node:
        case ast.Name() | ast.Attribute():
            yield _name_of(node), is_inside
            yield from _origins(node.value, True) if isinstance(node, ast.Attribute) else ()
        case ast.Subscript(value=holder):
            yield from _origins(holder, True)
        case ast.Call(func=ast.Name(id="dict"), keywords=[_, *_]):
            yield from _origins(ast.List(_arguments_of([node])), is_inside)
        case ast.Call(func=function, args=arguments) if _name_of(function) != "deepcopy":
            if is_inside or _name_of(function) not in _COPYING:
                yield from _origins(function, is_inside)  # what it returns
                for argument in arguments:
                    yield from _origins(argument, is_inside)
                    yield from _origins(argument, True)
        case ast.BoolOp() | ast.IfExp() | ast.NamedExpr() | ast.Await() | ast.Starred() | ast.Lambda():
            for child in ast.iter_child_nodes(node):
                yield from _origins(child, is_inside)
        case ast.List() | ast.Tuple() | ast.Dict() | ast.BinOp() | ast.ListComp() | ast.DictComp() | ast.GeneratorExp():
            for child in ast.iter_child_nodes(node) if is_inside else ():
                yield from _origins(child, False)
                yield from _origins(child, True)


def _sources_by_name(
    nodes: list[ast.AST], functions: list[FunctionNode], called: set[ast.expr]
) -> dict[str, list[tuple[ast.AST, bool]]]:
    """Map a name to the expressions that it may be bound to, each with whether it gets only an item of that."""
    sources: dict[str, list[tuple[ast.AST, bool]]] = {}

    def bind(target: ast.AST, source: ast.AST, is_item: bool) -> None:
        for part in target.elts if isinstance(target, ast.Tuple | ast.List) else ():
            bind(part.value if isinstance(part, ast.Starred) else part, source, True)
        sources.setdefault(_name_of(target), []).append((source, is_item))
        if isinstance(target, ast.Subscript):
            put_into(target.value, [source])

    def put_into(holder: ast.AST, items: list[Any]) -> None:
        for name, _ in _origins(holder, False):
            sources.setdefault(name, []).append((ast.List(items), False))

    calls: dict[str, list[ast.Call]] = {}
    for node in nodes:
        if isinstance(node, ast.Call):
            calls.setdefault(_name_of(node.func), []).append(node)
            if isinstance(node.func, ast.Attribute) and node.func.attr in _EDITING_METHODS:
                put_into(node.func.value, _arguments_of([node]))
        elif isinstance(node, ast.For | ast.AsyncFor | ast.comprehension):
            bind(node.target, node.iter, True)
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                bind(target, node.value, False)
        elif isinstance(node, ast.AugAssign):
            put_into(node.target, [node.value])
        elif isinstance(node, ast.withitem) and node.optional_vars:
            bind(node.optional_vars, node.context_expr, False)
        elif isinstance(node, ast.Match):
            for captured in filter(None, (name_bound_by(one) for case in node.cases for one in ast.walk(case.pattern))):
                sources.setdefault(captured, []).extend([(node.subject, False), (node.subject, True)])
    handed_on = {_name_of(node) for node in nodes if node not in called}
    loose = _arguments_of(call for name, some in calls.items() if name not in _BUILT_IN for call in some)
    for function in functions:
        name, arguments = getattr(function, "name", ""), function.args
        given = [*arguments.defaults, *filter(None, arguments.kw_defaults), *_arguments_of(calls.get(name, ()))]
        # A thread's target, a hook or a constructor is called under another name, so any argument may reach it.
        indirect = loose if name in handed_on or name.startswith("__") else []
        for node in walk_scope(function):
            if isinstance(node, ast.arg):
                own = sources.setdefault(node.arg, [])
                own += ((value, False) for value in _given_to(node, function, given, calls))
                own += ((value, is_item) for value in indirect for is_item in (False, True) if node.arg != "self")
                own += [(ast.List([*given, *indirect]), False)] if node in (arguments.vararg, arguments.kwarg) else []
            elif isinstance(node, ast.Return | ast.Yield | ast.YieldFrom) and node.value:
                sources.setdefault(name, []).append((node.value, False))
                if isinstance(node, ast.Yield):  # `with` gets the value itself, and a loop gets it as an item
                    put_into(ast.Name(name), [node.value])
    return sources


def _arguments_of(calls: Iterable[ast.Call]) -> list[ast.expr]:
    return [value for call in calls for value in (*call.args, *(one.value for one in call.keywords))]


def _given_to(
    parameter: ast.arg, function: FunctionNode, everything: list[ast.expr], calls: Mapping[str, list[ast.Call]]
) -> list[ast.expr]:
    """Where positions are plain to see, only the arguments that go to this parameter count."""
    own, positional = calls.get(getattr(function, "name", ""), []), function.args.args
    is_plain = (
        all(isinstance(call.func, ast.Name) and not call.keywords for call in own) and not function.args.posonlyargs
    )
    if not (is_plain and parameter in positional) or any(isinstance(value, ast.Starred) for value in everything):
        return everything
    return [*function.args.defaults, *(value for call in own for value in call.args[positional.index(parameter) :][:1])]
