"""Random changes to an object, with values that its policy and its neighbours use."""

import copy
import re

_EXTRAS = {str: ["", "other", "a/b:1", "x-y"], int: [0, 1, 2, 5, 1000, 5500], bool: [True, False]}
_FIXED = (("apiVersion",), ("kind",), ("metadata",), ("metadata", "name"), ("metadata", "namespace"))


def places_in(value, path=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*path, key), value, item
        yield from places_in(item, (*path, key))


def altered(chance, objects, policy_text):
    def general(path):
        return tuple(0 if isinstance(key, int) else key for key in path)

    obj = copy.deepcopy(chance.choice(objects))
    known = [(general(path), item) for one in objects if one["kind"] == obj["kind"] for path, _, item in places_in(one)]
    words = re.findall(r"[A-Za-z][\w./:-]*", policy_text)
    for _ in range(chance.randint(1, 3)):
        if not (places := [place for place in places_in(obj) if place[0] not in _FIXED]):
            break
        path, holder, item = chance.choice(places)
        roll, here = chance.random(), general(path)
        inside = [(other[-1], value) for other, value in known if other[:-1] == here]
        if isinstance(item, dict | list) and inside and roll < 0.6:
            key, value = copy.deepcopy(chance.choice(inside))
            item.update({key: value}) if isinstance(item, dict) else item.insert(chance.randint(0, len(item)), value)
        elif type(item) in _EXTRAS and roll < 0.7:
            alike = [value for other, value in known if other == here]
            own = [chance.choice(words), f"{item}x"] if isinstance(item, str) else []
            holder[path[-1]] = chance.choice([chance.choice(alike or [item]), *own, chance.choice(_EXTRAS[type(item)])])
        else:
            del holder[path[-1]]
    return obj


def has_twins(obj):
    """Whether two items of a list have one name or port, or a name is blank. The API server refuses most such lists."""
    lists = (item for _, _, item in places_in(obj) if isinstance(item, list))
    names = (
        [one[key] for one in items if isinstance(one, dict) and key in one]
        for items in lists
        for key in ("name", "containerPort")
    )
    return any("" in each or len({*each}) < len(each) for each in names)
