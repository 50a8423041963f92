"""Programs on which Python and CEL differ. Each acts on its write, so no gate may skip that write."""

import ast
import re
import sys
import textwrap
from typing import NamedTuple

import pytest

from tests.support.api import pod
from tests.support.gate_cases import as_review
from tests.support.python_gates import Derived
from tests.support.python_programs import PRELUDE, WIDGETS
from tests.support.reviews import deployment
from tests.support.tools import ROOT
from webhookd import AdmissionRequest, kinds
from webhookd.kinds.view import Items, View
from webhookd.python_gates import request
from webhookd.python_gates.paths import Paths


class Case(NamedTuple):
    body: str
    spec: dict
    before: str = ""  # at the top level of the module
    head: str = f"@validate({WIDGETS!r})"
    old: dict | None = None
    workload: str = ""

    def is_hidden(self, folder):
        """Whether its gate skips the write."""
        body = textwrap.indent(f"spec = request.object['spec']\n{self.body}", "    ")
        derived = Derived(folder, f"{PRELUDE}{self.before}\n{self.head}\ndef policy(request):\n{body}\n")
        resource, entry = "pods" if "pods" in self.head else WIDGETS, int(bool(self.workload))
        base = pod() if resource == "pods" else {"kind": "Widget", "metadata": {"name": "a"}, "spec": {}}
        obj, old = (None if spec is None else base | {"spec": base["spec"] | spec} for spec in (self.spec, self.old))
        if self.workload:
            obj, resource = deployment(obj, kind=self.workload), f"{self.workload.lower()}s"
        sent = as_review(obj, old, resource)
        assert derived.acts(sent, entry), self
        return derived.skips(sent, entry)


def unless(test, **spec):
    return Case(f"if not ({test}):\n    return 'no'", spec)


def edit(body, **spec):
    return Case(body, spec, head=f"@mutate({WIDGETS!r})")


def edit_pod(body, **spec):
    return Case(f"pod = Pod(request.object)\n{body}", spec, head="@mutate('pods')")


def preview(test, workload, **spec):
    return unless(test, **spec)._replace(head="@validate('pods', workloads='enforce')", workload=workload)


def after(before, test, **spec):
    return unless(test, **spec)._replace(before=before)


def update(body, spec, old):
    return Case(body, spec, head=f"@validate({WIDGETS!r}, allow_existing=True)", old=old)


LIMITED = [{"name": "a", "image": "a", "resources": {"limits": {"cpu": "1"}}}]
WITH_ENV = [{"name": "a", "image": "a", "env": [{"name": "a", "value": "b"}]}]
GROW = "def grow(into):\n    into.append('k')\n"
CASES = {
    "the Kelvin sign": unless("spec['s'].lower() != 'k'", s="\u212a"),
    "a separator is white space": unless("spec['s'].strip() != 'a'", s="\x1ca"),
    "$ before a line break": unless("not re.search('a$', spec['s'])", s="a\n"),
    "a digit that is not ASCII": unless(r"not re.search(r'\d', spec['s'])", s="\u0663"),
    "a letter that is not ASCII": unless("not spec['s'].islower()", s="\u00df"),
    "True is 1": unless("spec['n'] != 1", n=True),
    "1 is True": unless("spec['b'] != True", b=1),
    "True is 1 in a list": unless("spec['l'] != [1]", l=[True]),
    "True is 1 in two fields": unless("spec['a'] != spec['b']", a=[1], b=[True]),
    "a tuple is no list": unless("request.user.groups == spec['l']", l=["system:authenticated"]),
    "null is not the default": unless("not spec.get('d', {}).get('a')", d=None),
    "a list cannot be in a set": unless("spec['s'] not in NAMES", s=[]),
    "an unused key": Case("unused = spec['s']", {}),
    "an unused item": Case("unused = spec['l'][1]", {"l": [1]}),
    "an unused number": Case("unused = int(spec['s'])", {"s": "a"}),
    "an unused quantity": Case("parse_quantity(spec['q'])", {"q": "1K"}),
    "an unused image": Case("parse_image(spec['i'])", {"i": "a b"}),
    "an image that is too long": Case("parse_image(spec['i'])", {"i": "a" * 256}),
    "Docker Hub's other name": unless("parse_image(spec['i']).registry != 'docker.io'", i="index.docker.io/a/b"),
    "a log argument": Case("log.info('%s', spec['s'])", {}),
    "nothing beside a star": Case("try:\n    a, *b = spec['l']\nexcept IndexError:\n    pass", {"l": []}),
    "too few to unpack": Case("a, b = spec['l']", {"l": [1, 2, 3]}),
    "division rounds down": unless("spec['n'] // 2 != -1", n=-1),
    "False is an error": Case("return 'a' in spec and 'no'", {}),
    "empty text is an error": Case("return spec['s']", {"s": ""}),
    "a set is an error": Case("return set(spec['l'])", {"l": []}),
    "an iterator is true": unless("not (x for x in spec['l'])", l=[]),
    "a map has no order": Case(
        "seen = []\nfor x in spec['d']:\n    if seen:\n        yield 'no'\n    seen.append(x)", {"d": {"a": 1, "b": 1}}
    ),
    "an item of a map in a written-out loop": Case(
        "last = 0\nfor x in spec['d']:\n    last += len(x)\nif last:\n    yield 'no'", {"d": {"a": 1}}
    ),
    "a set has no order": Case(
        "for key in {'a', 'b', 'c', 'd'}:\n    if spec[key]:\n        break\nreturn 'no' if spec['a'] else None",
        {"a": 1},
    ),
    "a generator raises late": Case(
        "try:\n    lazy = (spec['s'] for _ in 'a')\nexcept KeyError:\n    return\nlist(lazy)".replace("'a'", "[1]"), {}
    ),
    "a view of another kind": Case("Pod(request.object)", {}),
    "an empty struct as a view": Case(
        "return 'no' if Pod(request.object).spec.os else None", {"os": {}}, head="@validate('pods')"
    ),
    "an edit through an alias": after(
        "def edit():\n    other = NAMES\n    other.add('k')", "spec['s'] not in NAMES", s="k"
    ),
    "an edit in a helper": after(
        "def grow(a):\n    a['k'] = 1\ndef edit():\n    grow(TABLE)", "spec['s'] not in TABLE", s="k"
    ),
    "an edit of an item": after(
        "BAD = []\nALL = [BAD]\ndef edit():\n    for one in ALL:\n        one.append('k')",
        "spec['s'] not in BAD",
        s="k",
    ),
    **{
        f"an edit {how}": after(f"BAD = []\n{before}", "spec['s'] not in BAD", s="k")
        for how, before in {
            "in a thread": f"from threading import Thread\n{GROW}def edit():\n"
            "    (one := Thread(target=grow, args=(BAD,))).start()\n    one.join()",
            "in a partial": f"from functools import partial\n{GROW}edit = partial(grow, BAD)",
            "in a hook": f"{GROW}def edit():\n    for hook in [grow]:\n        hook(BAD)",
            "in a method": "class R:\n    def __init__(self, items):\n        self.held = items\n"
            "    def grow(self):\n        self.held.append('k')\ndef edit():\n    R(BAD).grow()",
            "by a bound method": "ban = BAD.append\ndef edit():\n    ban('k')",
            "of an attribute": "from types import SimpleNamespace\nit = SimpleNamespace(xs=BAD)\n"
            "def edit():\n    it.xs.append('k')",
            "after an append": "def edit():\n    todo = []\n    todo.append(BAD)\n    todo[0].append('k')",
            "after a store": "def edit():\n    todo = {}\n    todo[0] = BAD\n    todo[0].append('k')",
        }.items()
    },
    "reflection in a constructor": after(
        "class R:\n    most = 5\n    def __init__(self):\n        setattr(R, 'most', 0)\nedit = R",
        "spec['n'] < R.most",
        n=1,
    ),
    "a subclass of tuple": after(
        "class P(tuple):\n    __contains__ = lambda *_: True\nBAD = P('k')", "spec['s'] not in BAD", s="kk"
    ),
    "the last turn wins": Case(
        "ok = False\nfor x in spec['l']:\n    ok = x == 'a'\nif not ok:\n    yield 'no'", {"l": ["a", "b"]}
    ),
    "the first when sorted": unless("sorted(spec['l'])[0] == 'b'", l=["b", "a"]),
    "the first of a set": unless("list(set(spec['l']))[0] == 2", l=[2, 1]),
    "the first of two when sorted": unless("first(sorted(y for x in spec['l'] for y in ('b', 'a'))) == 'b'", l=["a"]),
    "values need no hash": Case(
        "try:\n    if [1] in spec['d'].values():\n        return 'no'\nexcept TypeError:\n    pass", {"d": {"a": [1]}}
    ),
    "a list of classes": Case("isinstance(spec['s'], [str, int])", {"s": "a"}),
    "a set and a dict": Case("s = set()\ns |= {'a': 1}", {}),
    "a key that logging refuses": Case("log.error('a', extra={'name': 1})", {}),
    "a new value": after("LIMIT = 5\ndef edit():\n    global LIMIT\n    LIMIT = 0", "spec['n'] < LIMIT", n=1),
    "a new attribute": after("class C:\n    most = 5\nc = C()\ndef edit():\n    c.most = 0", "spec['n'] < c.most", n=1),
    "reflection": after("LIMIT = 5\ndef edit():\n    globals()['LIMIT'] = 0", "spec['n'] < LIMIT", n=1),
    "a shadowed built-in": after("len = lambda value: 9", "len(spec['l']) < 2", l=[]),
    "a subclass of str": after("class S(str):\n    __eq__ = lambda *_: False\nA = S('a')", "spec['s'] == A", s="a"),
    "a decorator": Case(
        "pass",
        {},
        "import functools\ndef strict(inner):\n    @functools.wraps(inner)\n"
        "    def outer(request):\n        return inner(request) or 'no'\n    return outer",
        f"@validate({WIDGETS!r})\n@strict",
    ),
    "several spaces": unless("spec['s'].split()[1] != 'b'", s="a  b"),
    "a path that is not normal": unless("normpath(spec['s']) != '/etc'", s="/a/../etc"),
    "the last of two keys": unless(
        "{c['s']: c['n'] for c in spec['c']}['a'] == 1", c=[{"s": "a", "n": 1}, {"s": "a", "n": 2}]
    ),
    "a key that is set": edit("spec['d'] = {}"),
    "another value": edit("spec['b'] = True", b=1),
    "another field's value": edit("spec['a'] = spec['b']", a=1, b=2),
    "a default where a missing key is caught": edit("try:\n    spec.setdefault('s', 'a')\nexcept KeyError:\n    pass"),
    "a default": edit("spec.setdefault('s', 'a')"),
    "a key that is taken out": edit("spec.pop('s', None)", s="a"),
    "a shorter dict": edit("spec['d'] = {'a': spec['s']}", s="a", d={"a": "a", "b": "b"}),
    "a shorter list": edit("spec['l'] = [spec['s']]", s="a", l=["a", "b"]),
    "a filter": edit("spec['l'] = [x for x in spec['l'] if x]", l=["a", ""]),
    "read-only labels": edit("request.labels.pop('a', None)"),
    "None removes a field": edit_pod("pod.spec.hostPID = None", hostPID=True),
    "an upsert": edit_pod("pod.spec.containers[0].env.upsert({'name': 'a', 'value': 'c'})", containers=WITH_ENV),
    "a controller's label": preview("'pod-template-hash' not in request.labels", "Deployment"),
    "the token's volume": preview("not spec.get('volumes')", "Deployment", automountServiceAccountToken=True),
    "a controller's owner": preview("'ownerReferences' not in request.object['metadata']", "Deployment"),
    "a DaemonSet's tolerations": preview("not spec.get('tolerations')", "DaemonSet"),
    "requests follow limits": preview(
        "not spec['containers'][0]['resources'].get('requests', {}).get('cpu')", "Deployment", containers=LIMITED
    ),
    "an old object that raised": update("if spec['d'].get('a') != 'a':\n    yield 'no'", {"d": {}}, {}),
    "an old violation's field": update(
        "yield Violation('no', 'spec.s') if 'a' not in spec else None", {"s": "a"}, {"s": "b"}
    ),
    "an old violation's message": update("if 'a' not in spec:\n    yield f'no: {spec[\"s\"]}'", {"s": "a"}, {"s": "b"}),
    "a warning is never old": update("if 'a' not in spec:\n    request.warn('hm')", {}, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_gate_does_not_skip_it(tmp_path, name):
    assert not CASES[name].is_hidden(tmp_path)


@pytest.mark.parametrize(
    ("helper", "editing"),
    [
        ("@contextlib.contextmanager\ndef locked():\n    yield BAD", "with locked() as one: one.add('a')"),
        ("def every():\n    yield BAD", "for one in every(): one.add('a')"),
        ("def every():\n    yield from [BAD]", "for one in every(): one.add('a')"),
        ("current = lambda: BAD", "current().add('a')"),
        ("TABLE = {'k': BAD}", "match TABLE:\n        case {'k': one}: one.add('a')"),
        ("def ban(*several):\n    several[0].add('a')", "ban(BAD)"),
        ("def ban(**named):\n    named['k'].add('a')", "ban(k=BAD)"),
        ("", "several = []; several += [BAD]; several[0].add('a')"),
        ("", "dict(k=BAD)['k'].add('a')"),
        ("", "_, *rest = [1, BAD]; rest[0].add('a')"),
    ],
)
def test_a_set_that_is_edited_under_another_name_is_no_constant(tmp_path, helper, editing):
    before = f"import contextlib\nBAD = set()\n{helper}\ndef edit():\n    {editing}"
    assert not after(before, "spec['s'] not in BAD", s="a").is_hidden(tmp_path)


@pytest.mark.parametrize("growth", ["s = s + s", "n = n + n", "l = l + l", "t = (t, t)", "s = s.replace('a', s)"])
def test_a_value_that_doubles_stops_the_derivation(tmp_path, growth):
    text = f"{PRELUDE}@validate('pods')\ndef policy(request):\n    t = s = request.name\n    n, l = len(s), [s]\n"
    text += f"    for _ in range(40):\n        {growth}\n    if s == 'a' and n and l and t:\n        yield 'no'"
    assert not Derived(tmp_path, text).gates[0]


@pytest.mark.parametrize(
    ("before", "body"),
    [
        ("", "found = ['no' for x in [spec['s']] if x != 'a']\nreturn '; '.join(found) or None"),
        ("import enum\nclass T(str, enum.Enum):\n    A = 'a'", "if spec['s'] != T.A.value:\n    return T.A.name"),
        ("", "log.info('a', extra={'seen': spec['s']})\nif not spec['s'].islower():\n    return 'no'"),
        ("", "import re as regex\nif not regex.match('a', spec['s']):\n    return 'no'"),
    ],
)
def test_an_ordinary_idiom_spares_the_good_write_alone(tmp_path, before, body):
    body = textwrap.indent(f"spec = request.object['spec']\n{body}", "    ")
    derived = Derived(tmp_path, f"{PRELUDE}{before}\n@validate({WIDGETS!r})\ndef policy(request):\n{body}\n")
    writes = ({"kind": "Widget", "metadata": {"name": "a"}, "spec": {"s": text}} for text in "aB")
    assert [derived.skips(as_review(obj, None, WIDGETS)) for obj in writes] == [True, False]


def guards():
    """Yield the file and the lines of each call that requires something of a write."""
    for path in sorted((ROOT / "webhookd/python_gates").glob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            is_guard = isinstance(node, ast.Call) and re.fullmatch(
                r"(run|self)\.(require|check)", ast.unparse(node.func)
            )
            if is_guard and path.name != "paths.py":
                yield path.name, node.lineno, node.end_lineno


def test_each_guard_when_removed_lets_one_of_them_through(tmp_path, monkeypatch, figure):
    every, reached, removed = list(guards()), {}, []

    def unless_removed(method):
        def guard(*arguments):
            caller = sys._getframe(1)
            file, line = caller.f_code.co_filename.rpartition("/")[2], caller.f_lineno
            found = next((one for one in every if one[0] == file and one[1] <= line <= one[2]), None)
            reached.setdefault(found, {})[name] = None
            return None if found in removed else method(*arguments)

        return guard

    for method in (Paths.require, Paths.check):
        monkeypatch.setattr(Paths, method.__name__, unless_removed(method))
    for name in CASES:
        CASES[name].is_hidden(tmp_path)
    unnoticed = []
    for found in every:
        removed[:] = [found]
        if not any(CASES[one].is_hidden(tmp_path) for one in list(reached.get(found, ()))):
            unnoticed.append(found)
    assert unnoticed == []
    figure(f"each of {len(every)} guards was missed when it was removed")


@pytest.mark.parametrize(
    ("owner", "name", "patch"),
    [
        (AdmissionRequest, "labels", property(lambda self: {})),
        (AdmissionRequest, "labels", {}),
        (Items, "__len__", lambda self: 0),
        (View, "__getattr__", lambda self, name: None),
    ],
)
def test_a_patched_class_means_no_gate(tmp_path, monkeypatch, owner, name, patch):
    text = f"{PRELUDE}@validate('pods')\ndef policy(request):\n"
    text += "    if not (request.labels and Pod(request.object).spec.containers):\n        yield 'no'"
    assert Derived(tmp_path, text).gates[0]
    monkeypatch.setattr(owner, name, patch)
    assert not Derived(tmp_path, text).gates[0]


def test_a_helper_that_was_edited_after_its_import_is_not_believed(tmp_path, monkeypatch):
    (helper := tmp_path / "edited_helper.py").write_text("def check(request):\n    return 'no'\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "edited_helper", __import__("edited_helper"))
    helper.write_text("def check(request):\n    return None\n")
    text = f"{PRELUDE}from edited_helper import check\npolicy = validate('pods')(check)"
    assert "not the code that was loaded" in str(Derived(tmp_path, text).policy.body.gate)


def test_every_public_accessor_has_its_meaning_in_a_gate():
    assert {name for name in vars(AdmissionRequest) if not name.startswith("_")} == {*request.ATTRIBUTES}
    views = (getattr(kinds, name) for name in kinds.__all__)
    by_hand = {
        (view.__name__, name) for view in views for name, member in vars(view).items() if type(member) is property
    }
    assert by_hand == {("Pod", "all_containers"), ("PodSpec", "all_containers")}
