"""The oldest Kubernetes that accepts an expression as a new match condition: one release after its functions came."""

from webhookd.cel.syntax import Call, Node, children_of, dotted_name

OLDEST = 30
_SINCE = {
    **dict.fromkeys(("ip", "isIP", "cidr", "isCIDR", "isCanonical"), 31),
    **dict.fromkeys(("transformList", "transformMap", "transformMapEntry", "existsOne"), 33),
    **dict.fromkeys(("semver", "isSemver", "first", "last", "unwrapOpt", "unwrap"), 34),
    **dict.fromkeys(("slice", "reverse", "flatten", "distinct", "sort", "sortBy", "range"), 35),
}


def minor_needed(tree: Node) -> tuple[int, str]:
    """Return it with the function that needs it."""
    needed, waiting = (OLDEST, ""), [tree]
    while waiting:
        waiting += children_of(node := waiting.pop())
        if isinstance(node, Call):
            is_format = dotted_name(node.target) == "format"
            has_two_variables = node.function in ("all", "exists", "exists_one") and len(node.arguments) == 3
            since = 32 if is_format else 33 if has_two_variables else _SINCE.get(node.function, OLDEST)
            needed = max(needed, (since, node.function))
    return needed
