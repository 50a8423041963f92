"""Rewriting an expression into one that cannot raise, and whose cost has a bound.

`surely(node, True)` is true only if the expression would be true, and `surely(node, False)` only if it would be false.
Both are false if it might raise, or if a list or a text is over the limits. They put a guard before each step that
could fail, and rely on `false && error` being false. Costs are the API server's, rounded up. The result uses nothing
that Kubernetes 1.30 lacks.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from webhookd.cel.syntax import (
    Call,
    Conditional,
    Constant,
    Index,
    ListOf,
    Logical,
    MapOf,
    Name,
    Node,
    Select,
    dotted_name,
)
from webhookd.cel.writing import literal
from webhookd.registration.safe_calls import Calls
from webhookd.registration.safe_terms import (
    FALSE,
    Clause,
    Term,
    Unprovable,
    all_of,
    any_of,
    constant,
    join,
    of_one_type,
    one_of,
)

_MACROS = ("all", "exists", "exists_one", "filter", "map")
# Inlined variables and conditions grow fast when they are nested.
_MAX_STEPS = 20_000
_TURN_COST = 25
_TYPES = ("map", "list", "string", "int", "double", "bool", "null_type")


class Scope(NamedTuple):
    names: Mapping[str, Term]
    depth: int = 0  # of the loops around it whose length is not known
    known: frozenset[str] = frozenset()  # the clauses that are true by the time it is evaluated
    loops: int = 0  # all those around it


class Prover:
    def __init__(self, inputs: Mapping[str, Term], variables: Mapping[str, Node], calls: Calls) -> None:
        self._inputs = inputs
        self._variables = variables
        self._calls = calls
        self._steps = 0

    def surely(self, node: Node, wanted: bool) -> list[Clause]:
        """Return clauses that must all be true. Raises Unprovable."""
        try:
            return self._surely(node, wanted, Scope(self._inputs))
        except RecursionError:
            raise Unprovable("it is nested too deeply; split it into several validations") from None

    def value(self, node: Node) -> Term:
        """Return it with its guards, and with its variables written out. Raises Unprovable."""
        try:
            return self._calls.plain(self._term(node, Scope(self._inputs)))
        except RecursionError:
            raise Unprovable("it is nested too deeply") from None

    def _surely(self, node: Node, wanted: bool, scope: Scope) -> list[Clause]:
        self._count_step()
        if variable := self._variable(node, scope):
            return self._surely(variable, wanted, scope._replace(names=self._inputs))
        if isinstance(node, Logical):
            if (node.operator == "&&") == wanted:
                return self._in_turn([(operand, wanted) for operand in node.operands], scope)
            return one_of([self._surely(operand, wanted, scope) for operand in node.operands])
        if isinstance(node, Conditional):
            branches = ((True, node.if_true), (False, node.if_false))
            return one_of([self._in_turn([(node.condition, side), (then, wanted)], scope) for side, then in branches])
        if isinstance(node, Call) and node.function == "!":
            return self._surely(node.arguments[0], not wanted, scope)
        if isinstance(node, Call) and node.function in ("all", "exists") and node.target:
            over, name, inner = self._loop(node, scope)
            quantifier = "all" if (node.function == "all") == wanted else "exists"
            clauses = [
                *over.guards,
                _quantified(over, quantifier, name, self._surely(node.arguments[1], wanted, inner)),
            ]
        elif tested := _type_test(node, scope):
            # Spelt as a guard is, so that the same guard is not written again after it.
            term = self._calls.plain(self._term(tested[0], scope))
            text = f"type({term.text}) {'==' if wanted else '!='} {tested[1]}"
            is_clear = term.type in _TYPES
            clauses = [
                *term.guards,
                Clause(literal((term.type == tested[1]) == wanted) if is_clear else text, term.cost + 3),
            ]
        else:
            term = self._calls.of_type(self._term(node, scope), "bool")
            clauses = [*term.guards, Clause(term.text if wanted else f"!{term.text}", term.cost + 1)]
        return [clause for clause in clauses if scope.known.isdisjoint([clause.text, *clause.follows_from])]

    def _in_turn(self, claims: Sequence[tuple[Node, bool]], scope: Scope) -> list[Clause]:
        clauses: list[Clause] = []
        for node, wanted in claims:
            clauses += (found := self._surely(node, wanted, scope))
            scope = _knowing(scope, found)
        return clauses

    def _decided(self, node: Node, scope: Scope) -> Term:
        """For a condition whose value is used, and so must be known either way."""
        true, false = (self._surely(node, wanted, scope) for wanted in (True, False))
        value = all_of(true)
        return Term(f"({value.text})", value.cost, (any_of([true, false]),), "bool")

    def _term(self, node: Node, scope: Scope) -> Term:
        self._count_step()
        if variable := self._variable(node, scope):
            return self._term(variable, scope._replace(names=self._inputs))
        if isinstance(node, Constant):
            return constant(node.value)
        if isinstance(node, Name):
            if node.name == "namespaceObject":
                raise Unprovable("it reads namespaceObject, which a match condition cannot; use a selector for that")
            if node.name not in scope.names:
                raise Unprovable(f"it uses {node.name}; keep to the subset, or give it a `gate`")
            if scope.names[node.name].fields is not None:
                raise Unprovable(f"it uses {node.name} as a whole, which a gate sees differently; name its fields")
            return scope.names[node.name]
        if isinstance(node, Select):
            holder = self._holder_of(node.field, node.operand, scope)
            return self._calls.select(holder, node.field, optional=node.optional)
        if isinstance(node, Index):
            key = self._term(node.key, scope)
            return self._calls.index(self._holder_of(key.value, node.operand, scope), key, optional=node.optional)
        if isinstance(node, ListOf | MapOf):
            return self._literal(node, scope)
        if isinstance(node, Conditional):
            return self._choice(node, scope)
        if isinstance(node, Logical) or node.function in ("!", "all", "exists") or _type_test(node, scope):
            return self._decided(node, scope)
        if node.function == "has" and isinstance(field := node.arguments[0], Select):
            return self._calls.has(self._holder_of(field.field, field.operand, scope), field.field)
        if node.function in _MACROS and node.target:
            return self._macro(node, scope)
        operands = [self._term(operand, scope) for operand in (*filter(None, [node.target]), *node.arguments)]
        return self._calls.call(node.function, operands, scope.depth)

    def _holder_of(self, field: object, node: Node, scope: Scope) -> Term:
        if variable := self._variable(node, scope):
            return self._holder_of(field, variable, scope._replace(names=self._inputs))
        named = scope.names.get(node.name) if isinstance(node, Name) else None
        if named and named.fields and field in named.fields:
            return named._replace(guards=named.fields[str(field)], fields=None)
        return self._term(node, scope)

    def _literal(self, node: ListOf | MapOf, scope: Scope) -> Term:
        keys = [self._term(item.key, scope) for item in node.items if item.key]
        values = [self._term(item.value, scope) for item in node.items]
        if any(value.is_optional or value.type == "quantity" for value in values):
            raise Unprovable("it puts an optional value or a quantity in a list or a map; compare it by itself")
        if any(item.optional for item in node.items) or len({key.value for key in keys} - {None}) < len(keys):
            raise Unprovable("it has a literal with optional items or computed keys; use constants there")
        values = of_one_type(values)
        texts = [f"{key.text}: {value.text}" for key, value in zip(keys, values, strict=False)]
        if isinstance(node, MapOf):
            made = join(f"{{{', '.join(texts)}}}", values, 30, "map")
        else:
            made = join(f"[{', '.join(value.text for value in values)}]", values, 10, "list")
        return made._replace(
            size=len(values), is_small=all(value.is_small or value.type == "string" for value in values)
        )

    def _choice(self, node: Conditional, scope: Scope) -> Term:
        condition = self._decided(node.condition, scope)
        first, second = self._term(node.if_true, scope), self._term(node.if_false, scope)
        if first.is_optional != second.is_optional:
            raise Unprovable("only one side of a `? :` is optional; end it with orValue()")
        first, second = (first, second) if first.is_optional else of_one_type([first, second])
        taken, passed = Clause(condition.text, condition.cost), Clause(f"!{condition.text}", condition.cost + 1)
        guards = (*condition.guards, any_of([[taken, *first.guards], [passed, *second.guards]]))
        text, cost = f"({condition.text} ? {first.text} : {second.text})", condition.cost + first.cost + second.cost
        return Term(text, cost, guards, first.type if first.type == second.type else "dyn", first.is_optional)

    def _macro(self, node: Call, scope: Scope) -> Term:
        if node.function == "map" and len(node.arguments) == 3:
            item, condition, result = node.arguments
            node = node._replace(
                target=node._replace(function="filter", arguments=[item, condition]), arguments=[item, result]
            )
        over, name, inner = self._loop(node, scope)
        body = (self._term if node.function == "map" else self._decided)(node.arguments[1], inner)
        if body.is_optional or body.type == "quantity":
            raise Unprovable("it maps to optional values or quantities; test them inside all() instead")
        guards = (*over.guards, _quantified(over, "all", name, body.guards)) if body.guards else over.guards
        cost = over.cost + 10 + (over.size or 0) * (body.cost + _TURN_COST)
        text = f"{over.text}.{node.function}({name}, {body.text})"
        return (
            Term(text, cost, guards, "bool")
            if node.function == "exists_one"
            else Term(text, cost, guards, "list", size=over.size)
        )

    def _loop(self, node: Call, scope: Scope) -> tuple[Term, str, Scope]:
        """Return what it goes over, the variable's new name, and the scope of its body."""
        assert node.target
        if len(node.arguments) != 2 or not isinstance(variable := node.arguments[0], Name):
            raise Unprovable(f"it has a {node.function}() with three arguments; use one variable and one expression")
        given = self._term(node.target, scope)
        over = self._calls.collection(given, scope.depth)
        # A new name can hide neither a type nor another variable. Equal loops get equal text, and so are written once.
        name = f"{variable.name}_{scope.loops + 1}"
        depth = scope.depth + (not isinstance(node.target, ListOf))
        return (
            over,
            name,
            _knowing(
                Scope({**scope.names, variable.name: Term(name, 1)}, depth, scope.known, scope.loops + 1), over.guards
            ),
        )

    def _variable(self, node: Node, scope: Scope) -> Node | None:
        holder, _, name = (dotted_name(node) or "").partition(".")
        return self._variables.get(name) if holder == "variables" and holder not in scope.names else None

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise Unprovable("it is too long once its variables are written out; use fewer of them")


def _type_test(node: Node, scope: Scope) -> tuple[Node, str] | None:
    """Return the value and the type's name, if the node is `type(value) == name`."""
    match node:
        case Call(function="==", arguments=[Call(function="type", arguments=[value], target=None), Name(name=name)]):
            return (value, name) if name in _TYPES and name not in scope.names else None
    return None


def _knowing(scope: Scope, clauses: Sequence[Clause]) -> Scope:
    return scope._replace(known=scope.known | {clause.text for clause in clauses})


def _quantified(over: Term, quantifier: str, name: str, body: Sequence[Clause]) -> Clause:
    each = all_of(body)
    if over.size == 0:
        return all_of([]) if quantifier == "all" else FALSE
    return Clause(f"{over.text}.{quantifier}({name}, {each.text})", over.cost + 10 + (over.size or 0) * (each.cost + 5))
