import json
import random

import jsonpatch
import msgspec
import pytest

from tests.support.generate import document, edited
from tests.support.scale import scaled
from webhookd.admission.patch import diff


def exact(value):
    return json.dumps(value, sort_keys=True)


@pytest.mark.parametrize("seed", range(5))
def test_an_independent_library_applies_the_patch_to_get_exactly_the_new_document(seed):
    seeded = random.Random(seed)
    for _ in range(scaled(600, 2000)):
        before = {"x": document(seeded, 4)}
        after = {"x": edited(seeded, before["x"])}
        kept = exact(before)
        patch = diff(before, after)
        assert exact(jsonpatch.apply_patch(before, patch)) == exact(after)
        assert bool(patch) == (kept != exact(after))
        assert exact(before) == kept
        for separators in ((",", ":"), (", ", ": ")):
            assert exact(diff(msgspec.Raw(json.dumps(before, separators=separators).encode()), after)) == exact(patch)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"a": None, "b": 1}, {"b": 1, "a": None}, []),
        ({}, {"a/b~": {"c": 1}}, [("add", "/a~1b~0", {"c": 1})]),
        ({"a": [{"b": 1}]}, {"a": [{"b": True}]}, [("replace", "/a/0/b", True)]),
        ([1, 2, 3], [1, 9, 2, 3], [("add", "/1", 9)]),
        ([1, 2, 3, 4], [2, 4], [("remove", "/0"), ("remove", "/1")]),
        ([{"name": "a"}], [{"name": "b"}, {"name": "a", "x": 1}], [("add", "/0", {"name": "b"}), ("add", "/1/x", 1)]),
    ],
)
def test_the_patch_is_minimal(before, after, expected):
    assert [tuple(change.values()) for change in diff(before, after)] == expected


def test_long_lists_cost_only_their_changes():
    before = list(range(50_000))
    assert len(diff(before, [each for each in before if each % 2])) == 25_000
