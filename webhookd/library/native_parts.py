"""CEL conditions that the built-in mutators' native forms share. In doubt, each leaves the Pod to a replica."""

from webhookd.kube.objects import MIRROR_ANNOTATION
from webhookd.library.gate_parts import IS_WINDOWS

CONTAINERS = "(object.spec.containers + object.spec.?initContainers.orValue([]))"
# So that no step nears the API server's cost limit.
IS_SMALL = (
    f"type(object.spec.containers) == list && size({CONTAINERS}) <= 60 && size(object.spec.?volumes.orValue([])) <= 200"
)
IS_NO_MIRROR = f"!object.metadata.?annotations[?'{MIRROR_ANNOTATION}'].hasValue()"
IS_NOT_SIZED_WHOLE = "!has(object.spec.resources)"
_TERMS = "object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms"
IS_NOT_FOR_WINDOWS = (
    f"!{IS_WINDOWS} && [{_TERMS}.orValue([])].all(terms, terms != null && size(terms) <= 20 && terms.all(term, "
    "size(term.?matchExpressions.orValue([])) <= 20 && "
    "term.?matchExpressions.orValue([]).all(one, one.?values.orValue([]) != ['windows'])))"
)
