"""Fitting several policies' gates into the cost and the length that the API server allows one expression."""

from collections import Counter
from collections.abc import Callable, Mapping
from heapq import heapify, heappop, heappush

from webhookd.registration.deriving import COST_BUDGET, LENGTH_BUDGET, LIMITS, ROOMY, Clauses
from webhookd.registration.safe_terms import Limits

Deriver = Callable[[Limits], Clauses]  # it does not raise
_SCOPE_COST = 30  # for each rule


def length_of(clauses: Clauses) -> int:
    return sum(len(clause.text) + len(" && ") for clause in clauses)


def _cost_of(clauses: Clauses) -> int:
    return sum(clause.cost for clause in clauses) + _SCOPE_COST


def split(derivers: Mapping[str, Deriver]) -> list[list[str]]:
    """Return the names in groups, each of which fits under LIMITS[ROOMY] or has only one policy."""
    groups: list[list[str]] = [[]]
    written: set[object] = set()
    cost = length = 0
    for name, derive in derivers.items():
        clauses = derive(LIMITS[ROOMY])
        added = length_of(tuple(clause for clause in clauses if clause not in written))
        if groups[-1] and (cost + _cost_of(clauses) > COST_BUDGET or length + added > LENGTH_BUDGET * 0.95):
            groups.append([])
            written, cost, length, added = set(), 0, 0, length_of(clauses)
        groups[-1].append(name)
        written.update(clauses)
        cost, length = cost + _cost_of(clauses), length + added
    return groups


def fitted(derivers: Mapping[str, Deriver]) -> dict[str, Clauses]:
    """Leave out the longest, and narrow the limits of the costliest one step at a time, until the rest fit together."""
    kept = {name: derive(LIMITS[0]) for name, derive in derivers.items()}
    users = Counter(clause for clauses in kept.values() for clause in clauses)
    length = length_of(tuple(users))
    for name in sorted(kept, key=lambda name: -length_of(kept[name])):
        if length > LENGTH_BUDGET:
            users.subtract(clauses := kept.pop(name))
            length -= length_of(tuple(clause for clause in clauses if not users[clause]))
    cost = sum(map(_cost_of, kept.values()))
    costliest = [(False, -_cost_of(clauses), name, 0) for name, clauses in kept.items()]
    heapify(costliest)
    while cost > COST_BUDGET:
        *_, name, step = heappop(costliest)
        cost -= _cost_of(kept.pop(name))
        if (step := step + 1) < len(LIMITS):
            kept[name] = derivers[name](LIMITS[step])
            cost += _cost_of(kept[name])
            heappush(costliest, (step >= ROOMY, -_cost_of(kept[name]), name, step))
    return kept
