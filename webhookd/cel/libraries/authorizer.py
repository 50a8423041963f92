"""The methods of `authorizer`, so that an expression which uses it compiles. Only the API server can run them."""

from webhookd.cel.overloads import METHODS, Overloads

# By the number of arguments, counting the target. Reading `authorizer` raises Unknown before any of these is called.
_METHODS = {
    1: ("allowed", "reason", "errored", "error"),
    2: ("path", "group", "resource", "subresource", "namespace", "name", "check", "fieldSelector", "labelSelector"),
    3: ("serviceAccount",),
}
METHODS.update({name: Overloads(counts={count}) for count, names in _METHODS.items() for name in names})
AUTHORIZER_METHODS = {name for names in _METHODS.values() for name in names}
