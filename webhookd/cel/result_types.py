"""Spotting an expression that surely gives no bool, which the API server refuses as a match condition."""

from webhookd.cel.syntax import Call, Conditional, Constant, Index, ListOf, MapOf, Name, Node, Select

# The API server declares no type for an object, so none is known for what is taken from it.
_UNTYPED_INPUTS = ("object", "oldObject")
_NEVER_BOOL = (
    *("+", "-", "*", "/", "%", "size", "dyn", "int", "uint", "double", "string", "type", "quantity", "map", "filter"),
    *("split", "join", "replace", "trim", "lowerAscii", "upperAscii", "substring", "indexOf", "find", "findAll"),
)


def is_surely_not_bool(node: Node) -> bool:
    """Return False also where that is not known."""
    if isinstance(node, Constant):
        return not isinstance(node.value, bool)
    if isinstance(node, Conditional):
        return is_surely_not_bool(node.if_true) or is_surely_not_bool(node.if_false)
    if isinstance(node, Call) and node.function in _NEVER_BOOL:
        return True
    is_request_field = isinstance(node, Select) and _root_of(node) == "request" and node.field != "dryRun"
    return isinstance(node, ListOf | MapOf) or is_request_field or _root_of(node) in _UNTYPED_INPUTS


def _root_of(node: Node) -> str | None:
    while isinstance(node, Select | Index):
        node = node.operand
    if isinstance(node, Call) and node.function in ("orValue", "value") and node.target:
        return _root_of(node.target)
    return node.name if isinstance(node, Name) else None
