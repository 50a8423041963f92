import pytest

from webhookd import convert
from webhookd.engine.conversions import find_conversion


@pytest.mark.parametrize(
    ("declared", "served", "kind", "expected"),
    [
        ({"widgetsets": None}, {}, "Widget", (None, False)),
        ({"widgetsets": None, "widgets": None}, {}, "Widget", ("widgets", False)),
        ({"indices": None}, {}, "Index", ("indices", True)),
        ({"indices": None}, {"indices": "Index"}, "Index", ("indices", False)),
        ({"people": "Person"}, {}, "Person", ("people", False)),
        ({"widgets": "Gadget"}, {"widgets": "Widget"}, "Widget", (None, False)),
        ({"widgets": None, "things": None}, {"widgets": "Other", "things": "Widget"}, "Widget", ("things", False)),
        ({"indices": None, "indexs": None}, {}, "Index", (None, False)),
    ],
)
def test_a_conversion_is_found_by_its_kind_then_its_crd_then_its_plural(declared, served, kind, expected):
    conversions = [
        convert(f"{plural}.example.com", kind=given)(lambda obj, version: None) for plural, given in declared.items()
    ]
    served_kinds = {f"{plural}.example.com": its_kind for plural, its_kind in served.items()}
    found, guessed = find_conversion(conversions, "example.com", kind, served_kinds)
    assert (found and found.name.partition(".")[0], guessed) == expected
    assert find_conversion(conversions, "other.example.com", kind, served_kinds) == (None, False)
