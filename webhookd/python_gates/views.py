"""The typed views of `webhookd.kinds`. A field's meaning follows from its shape, as in kinds/view.py."""

from dataclasses import replace

from webhookd.kinds.view import Entries, Items, Shape, View, fields_of
from webhookd.kube.objects import CONTAINER_LISTS
from webhookd.python_gates.constants import cel_of
from webhookd.python_gates.json_data import every_item, is_present, lookup, type_among, with_default
from webhookd.python_gates.sight import Run
from webhookd.python_gates.source import is_patched
from webhookd.python_gates.values import Collection, Const, Data, Many, Method, Unseen, Value


def class_of(data: Data) -> type | None:
    """Return View, Items or Entries, or None if it is plain."""
    view = data.view and data.view.view
    return view and next(base for base in (View, Items, Entries) if issubclass(view, base))


def make_view(run: Run, view: type, data: Value) -> Value:
    """`Pod(data)`"""
    if not isinstance(data, Data) or data.view or data.disguise:
        raise Unseen("the view is not of a part of the request")
    type_among(run, data, "map")
    own = view.__name__
    if "metadata" in fields_of(view) and not (
        data.declared and all(name.endswith(f".{own}") for name in data.declared)
    ):
        kind = with_default(lookup(run, data, Const("kind")), cel_of(own), own)
        run.require(f"{run.read(kind)} == {cel_of(own)}")
    # It is there, so it no longer matters that it might have been absent.
    return _checked(
        replace(
            data, view=Shape(own), types=frozenset(["map"]), chain="", default="", is_rooted=data.path == ("object",)
        )
    )


def _checked(data: Data) -> Data:
    if data.view and data.view.view and is_patched(data.view.view):
        raise Unseen("the class of the view has been patched")
    return data


def plain(data: Data) -> Data:
    return replace(data, view=None)


def as_shaped(run: Run, data: Data, shape: Shape | None) -> Data:
    """For a value that is there. A view reads null as empty, which a gate leaves to a replica."""
    if shape is None or not (shape.view or shape.name == "str"):
        return data
    name = "string" if not shape.view else "list" if shape.view is Items else "map"
    type_among(run, data, name)
    return _checked(replace(data, types=frozenset([name]), view=shape if shape.view else None))


def field_of(run: Run, view: Data, name: str) -> tuple[Data, Shape]:
    """Return its optional chain and its shape."""
    assert view.view and view.view.view
    if not (shape := fields_of(view.view.view).get(key := name.removesuffix("_"))):
        raise Unseen(f"a {view.view.name} has no such field")
    return lookup(run, plain(view), Const(key)), shape


def attribute_of(run: Run, view: Data, name: str) -> Value:
    assert view.view
    if class_of(view) is not View:
        return Method(view, name)
    if name == "all_containers" and view.view.name in ("Pod", "PodSpec"):
        spec = attribute_of(run, view, "spec") if view.view.name == "Pod" else view
        assert isinstance(spec, Data)
        lists = [attribute_of(run, spec, key) for key in CONTAINER_LISTS]
        return run.new_cell(Collection("list", tuple(items_of(run, one) for one in lists if isinstance(one, Data))))
    child, shape = field_of(run, view, name)
    empty: object = [] if shape.view is Items else {} if shape.view else "" if shape.name == "str" else None
    return as_shaped(run, with_default(child, cel_of(empty), empty), shape)


def items_of(run: Run, view: Data) -> Many:
    """Of Items, or the keys of Entries."""
    assert view.view
    if class_of(view) is View:
        raise Unseen("a view of an object cannot be looped over")
    many = every_item(run, plain(view))
    ((_, (item,)),) = many.cases
    if class_of(view) is Entries or not isinstance(item, Data):
        return many
    # The guard is on the item, so it goes into the loop.
    guarded = run.explore(lambda: as_shaped(run, item, view.view and view.view.inner))
    return replace(many, cases=tuple((outcome.fact, (outcome.ending.value,)) for outcome in guarded))


def is_there(run: Run, view: Data) -> bool:
    """An empty struct is true as a view, though it is false as a dict."""
    return not view.chain or run.decide(is_present(run, view))
