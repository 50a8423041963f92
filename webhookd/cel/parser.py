"""From tokens to a tree, by precedence climbing."""

from webhookd.cel.errors import CompileError
from webhookd.cel.syntax import Call, Conditional, Constant, Index, Item, ListOf, Logical, MapOf, Name, Node, Select
from webhookd.cel.tokens import Token, tokenize
from webhookd.cel.values import MAX_INT, MIN_INT

# The API server takes 100,000 characters, and 250 levels.
MAX_LENGTH = 128 * 1024
MAX_DEPTH = 256
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep, counting each operator in a row; split it into variables"

_LEVELS = (("||",), ("&&",), ("==", "!=", "<", "<=", ">", ">=", "in"), ("+", "-"), ("*", "/", "%"))
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS, 1) for operator in operators}
_WORD_HINTS = {"and": "; write &&", "or": "; write ||", "not": "; write !(a in b)"}


def parse(source: str) -> Node:
    """Raises CompileError."""
    if len(source) > MAX_LENGTH:
        raise CompileError(f"it is longer than {MAX_LENGTH:,} characters; use a list with `in`, or split it", 0)
    parser = _Parser(source)
    tree = parser.expression()
    parser.expect("", "an operator or the end")
    return tree


class _Parser:
    def __init__(self, source: str) -> None:
        self._tokens = tokenize(source)
        self._next = next(self._tokens)
        self._depth = 0

    def expression(self, weakest: int = 0) -> Node:
        """Read operators of the precedence `weakest` and above. 0 is that of `? :`."""
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise CompileError(TOO_DEEP, self._next.offset)
        prefixes = self._prefixes()
        node = _with_prefixes(prefixes, self._suffixes(self._number(prefixes) or self._primary()))
        while self._next.kind == "symbol" and (level := _PRECEDENCE.get(self._next.text, -1)) >= weakest:
            operator = self._take()
            node = _joined(operator, node, self.expression(level + 1))
        if weakest == 0 and (question := self._accept("?")):
            if_true = self.expression(1)
            self.expect(":")
            node = Conditional(question.offset, node, if_true, self.expression())
        self._depth -= 1
        return node

    def expect(self, symbol: str, described: str = "") -> None:
        if not self._accept(symbol):
            raise self._unexpected(described or repr(symbol))

    def _prefixes(self) -> list[Token]:
        found = []
        while prefix := self._accept("!") or self._accept("-"):
            found.append(prefix)
        return found

    def _number(self, prefixes: list[Token]) -> Node | None:
        """Read a number together with its minus sign, which is the only way to write the smallest int."""
        if self._next.kind != "literal" or type(self._next.value) not in (int, float):
            return None
        token = self._take()
        value = -token.value if prefixes and prefixes[-1].text == "-" and prefixes.pop() else token.value
        if type(value) is int and not MIN_INT <= value <= MAX_INT:
            raise CompileError("this number does not fit in an int", token.offset)
        return Constant(token.offset, value)

    def _primary(self) -> Node:
        start = self._next
        if start.kind == "literal":
            return Constant(start.offset, self._take().value)
        if self._accept("("):
            inner = self.expression()
            self.expect(")")
            return inner
        if self._accept("["):
            return ListOf(start.offset, self._items("]"))
        if self._accept("{"):
            return MapOf(start.offset, self._items("}"))
        self._accept(".")  # a leading dot only says that the name is not relative to a package
        if self._next.kind != "name":
            raise self._unexpected("a value")
        name = self._take()
        return Call(name.offset, name.text, self._arguments()) if self._accept("(") else Name(name.offset, name.text)

    def _suffixes(self, node: Node) -> Node:
        while suffix := self._accept(".") or self._accept("["):
            optional = bool(self._accept("?"))
            if suffix.text == "[":
                node = Index(suffix.offset, node, self.expression(), optional)
                self.expect("]")
            elif self._next.kind not in ("name", "quoted"):
                raise self._unexpected("the name of a field")
            elif (name := self._take()).kind == "name" and not optional and self._accept("("):
                node = Call(name.offset, name.text, self._arguments(), node)
            else:
                node = Select(name.offset, node, name.text, optional)
        return node

    def _arguments(self) -> list[Node]:
        arguments: list[Node] = []
        while not self._accept(")"):
            if arguments:
                self.expect(",", "',' or ')'")
            arguments.append(self.expression())
        return arguments

    def _items(self, closing: str) -> list[Item]:
        items: list[Item] = []
        while not self._accept(closing):
            optional, key = bool(self._accept("?")), None
            if closing == "}":
                key = self.expression()
                self.expect(":")
            items.append(Item(self.expression(), key, optional))
            if not self._accept(","):
                self.expect(closing, f"',' or {closing!r}")
                break
        return items

    def _take(self) -> Token:
        taken, self._next = self._next, next(self._tokens, self._next)
        return taken

    def _accept(self, symbol: str) -> Token | None:
        return self._take() if self._next.text == symbol and self._next.kind in ("symbol", "end") else None

    def _unexpected(self, expected: str) -> CompileError:
        found = "the end" if self._next.kind == "end" else repr(self._next.text[:40])
        hint = _WORD_HINTS.get(self._next.text, "")
        return CompileError(f"expected {expected}, found {found}{hint}", self._next.offset)


def _with_prefixes(prefixes: list[Token], node: Node) -> Node:
    kept: list[Token] = []
    for prefix in prefixes:
        # Two equal signs in a row cancel out, as in the API server, even on a value of the wrong type.
        if kept and kept[-1].text == prefix.text:
            kept.pop()
        else:
            kept.append(prefix)
    for prefix in reversed(kept):
        node = Call(prefix.offset, prefix.text, [node])
    return node


def _joined(operator: Token, left: Node, right: Node) -> Node:
    if operator.text not in ("&&", "||"):
        return Call(operator.offset, operator.text, [left, right])
    if isinstance(left, Logical) and left.operator == operator.text:
        left.operands.append(right)
        return left
    return Logical(operator.offset, operator.text, [left, right])
