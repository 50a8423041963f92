"""Seeded Python policies and the objects to try them on. Most of each is well typed, and the rest is not."""

import copy
import json
import re

WIDGETS = "widgets.programs.example.com"
TEXTS = [
    "a",
    "a",
    "b",
    "ab",
    "A",
    "k",
    "",
    "a-b",
    "a.b/c",
    " a ",
    "12",
    "-3",
    "a\n",
    "\u212a",
    "\x1ca",
    "\u0663",
    "\u00df",
    "1_0",
]
NUMBERS = [0, 1, 1, 2, 3, -1, -7, 2**31, 2**53 + 1, 2**63 - 1]
AMOUNTS = ["1", "500m", "2", "1Gi", "1024Mi", "0", "1.5", "1e3", "9Ei", "1K", "0.0001m", "-1"]
IMAGES = [
    *("a", "a:1", "a:latest", "a/b:1", "corp.test/a:1", "corp.test:5/a/b", "CORP.test/a", "corp.test.evil/a:1"),
    *("docker.io/a", "docker.io/library/a:1", "index.docker.io/a/b", "localhost/a", "a:1@sha256:" + "a" * 64, "a b"),
]
ODD = [None, True, False, 0, 1, 2.0, 2.5, "", "a", [], {}, ["a"], [1], [None], [[]], {"a": None}, {"a": True}]
PATTERNS = ["a$", r"^\w+$", "(?i)k", r"\d+", r"\s", "[^b]*", "a.", r"(a|b)+\b", "(?s)a.", "(?m)^$", r"a{,2}\Z", "(?=a)"]

PRELUDE = """
import logging, re
from copy import deepcopy
from posixpath import normpath
from fnmatch import fnmatchcase
from itertools import chain
from webhookd import Violation, mutate, validate
from webhookd.kinds import Pod
from webhookd.library import parse_image, parse_quantity
log = logging.getLogger("programs")
NAMES, PREFIXES, TABLE = {"a", "b"}, ("a", "k"), {"a": 1, "b": 2}
def first(items, otherwise="b"):
    for item in items:
        return item
    return otherwise
def shorter(items, *, than=2):
    for item in items:
        if len(item) < than:
            yield item
def note(found, text):
    found.append(text)
"""
# Each form is filled in from the other kinds: <s> is a string, <n> a number and so on.
FORMS = {
    "s": """<s>.split()[0]; {c["s"]: c["l"][0] for c in spec["c"]}.get(<s>, "a")
        next((c["s"] for c in spec["c"] if c["n"] > <n>), "b")
        spec["s"]; spec.get("t", "a"); spec.get("t"); (spec.get("t") or "b"); (spec.get("t") or ""); "a"; "b"
        "a-b"; request.labels.get("a", ""); request.name; request.namespace; request.user.username
        request.operation; <s>.lower(); <s>.upper(); <s>.strip(); <s>.split("-")[0]; <s>.split("-", 1)[-1]
        <s>.rsplit("/", 1)[-1]; <s>.rpartition("-")[0]; <s>.partition(".")[2]; <s>.removeprefix("a")
        <s>.replace("a", "bb"); <s>[1:]; <s>[:-1]; <s>[-2:1]; <s>[0]; <s>[-2]; <s>.strip("a"); (<s> + <s>); str(<n>)
        str(spec.get("b")); "{}".format(<s>); <l>[0]; <d>.get(<s>, "a"); <d>[<s>]; first(<l>); next(iter(<l>), "a")
        (<s> if <b> else <s>); <i>.registry; <i>.name; <i>.repository; (<i>.tag or "a"); max(<s>, <s>)""",
    "n": """spec["n"]; spec.get("m", 1); (spec.get("m") or 0); 0; 1; 2; len(<l>); len(<s>); len(<d>); int(<s>)
        (<n> + <n>); (<n> * 2); (<n> - 1); (<n> // 2); (<n> % 3); TABLE.get(<s>, 0); TABLE[<s>]
        sum(1 for x in <l> if x != <s>); sum(c["n"] for c in spec["c"]); <s>.count("a"); min(<n>, <n>)
        len(set(<l>)); spec.get("b")""",
    "l": """spec["l"]; spec.get("l", []); (spec.get("k") or []); spec.get("k", ()); ["a", <s>]; PREFIXES
        request.user.groups; [x for x in <l> if x != <s>]; [c["s"] for c in spec["c"]]
        [x for c in spec.get("c", []) for x in c.get("l", ())]; <s>.split("-"); (<l> + <l>); [*<l>, <s>]; list(<d>)
        list(<d>.values()); sorted(<l>); list(shorter(<l>)); NAMES; list(chain(<l>, <l>)); (set(<l>) - NAMES)
        (set(<l>) & NAMES); list(filter(None, <l>)); shorter(<l>); spec["d"]""",
    "d": """{k: v for k, v in <d>.items() if v != <s>}; deepcopy(<d>)
        spec["d"]; spec.get("d", {}); (spec.get("e") or {}); spec.get("e", {"a": "b"}); request.labels
        {"a": <s>}; {**<d>, "b": <s>}; {x: "a" for x in <l>}; dict(<d>); request.old_object["spec"]["d"]""",
    "q": """parse_quantity(spec["q"]); parse_quantity(spec.get("r", "1")); parse_quantity("1Gi"); 1; (<q> + <q>)
        (<q> * 2)""",
    "i": """parse_image(spec["i"]); parse_image(<s>)""",
    "b": """spec.get("b"); spec["b"]; <s>; <n>; <l>; <d>; <s> == <s>; <s> != <s>; <n> == <n>; <n> < <n>
        <n> <= <n> <= 2; <q> > <q>; <q> == <q>; <s> in <l>; <s> not in <d>; <s> in <s>; <s> in NAMES; <n> in (1, 2)
        <s>.startswith(PREFIXES); <s> < <s>; <s>.endswith(<s>); <s>.isdigit(); spec.get("t") is None
        <s>.islower(); <s>.isupper()
        spec.get("b") is True; spec.get("b") == True; <l> == <l>; <l> == ["a"]; <d> == <d>; spec["k"] == [1]
        (<b> and <b>); (<b> or <b>); not (<b>); any(x == <s> for x in <l>); all(len(x) > 0 for x in <l>)
        re.match(<p>, <s>); re.search(<p>, <s>); re.fullmatch(<p>, <s>); <i>.digest; <i>.is_from("corp.test")
        <i>.is_from("docker.io/library"); isinstance(spec.get("t"), str); set(<l>) <= NAMES
        isinstance(spec.get("m"), (int, list)); fnmatchcase(<s>, "a*"); NAMES.isdisjoint(<l>); "t" in spec
        request.dry_run; request.old_object is None; spec == request.old_object["spec"]; <d>.keys() & NAMES""",
}
ON_PODS = {
    "s": """pod.spec.hostname; pod.spec.containers[0].name; pod.metadata.labels.get("a", "b")
        pod.spec.nodeSelector["a"]; "a"; "b"; <s>.lower(); first(<l>); pod.spec.os.name
        parse_image(pod.spec.containers[0].image).registry; pod.spec.serviceAccountName; request.name
        pod.spec.containers[0].resources.limits.get("cpu", "1")""",
    "n": """pod.spec.securityContext.runAsUser; (pod.spec.securityContext.runAsUser or 0); 1; len(<l>)
        len(pod.spec.volumes)""",
    "l": """[c.name for c in pod.all_containers]; pod.spec.containers[0].args; [v.name for v in pod.spec.volumes]
        NAMES; [e.name for c in pod.spec.containers for e in c.env]; list(<d>)
        [t.key for t in pod.spec.tolerations]""",
    "d": """pod.metadata.labels; pod.spec.nodeSelector; request.annotations
        pod.spec.containers[0].resources.requests""",
    "b": """pod.spec.hostPID; pod.spec.securityContext; spec.get("securityContext"); pod.spec.hostPID is None; <s>
        <l>; <d>; pod.spec.securityContext.runAsNonRoot is not True; <s> == <s>; <n> > <n>; <n> == <n>; <s> in <l>
        <s> in <d>; (<b> and <b>); (<b> or <b>); not (<b>); any(v.emptyDir for v in pod.spec.volumes)
        "hostname" in pod.spec; all(c.securityContext.privileged is False for c in pod.all_containers)
        pod.spec.enableServiceLinks; any(p.hostPort for c in pod.spec.containers for p in c.ports); <l> == <l>
        pod.spec.os == None""",
}
BLOCKS = [
    *["if <b>:\n    <act>"] * 4,
    "if <b>:\n    return",
    "if <b>:\n    <block>\nelse:\n    <block>",
    "unused = <s>",
    "log.debug('%s', <n>)",
    "for x in <l>:\n    if x == <s>:\n        <leave>\n    if x == <s>:\n        <act>",
    "for x in <l>:\n    if x == <s>:\n        break\nelse:\n    <block>",
    "for key, value in <d>.items():\n    if key == value:\n        <act>",
    "for at, x in enumerate(<l>):\n    if x == <s>:\n        <act>",
    "flag = False\nfor x in <l>:\n    if x == <s>:\n        flag = True\nif flag == bool(<b>):\n    <act>",
    "flag = False\nfor x in <l>:\n    flag = x == <s>\nif flag == bool(<b>):\n    <act>",
    "if first(sorted(<l>)) != <s>:\n    <act>",
    "last = None\nfor x in <l>:\n    if x == last:\n        <act>\n    last = x",
    "last = 'a'\nfor x in <l>:\n    last = x\nif last != <s>:\n    <act>",
    "seen = set()\nfor x in <l>:\n    if x in seen:\n        <act>\n    seen.add(x)",
    "total = 0\nfor x in <l>:\n    total += len(x)\nif total > <n>:\n    <act>",
    "found = []\nalias = found\nif <b>:\n    note(alias, <s>)\nif <s> in found:\n    <act>",
    "found = []\nfor x in <l>:\n    if x != <s>:\n        found += [x]\nif len(found) > <n>:\n    <act>",
    "lazy = (x == 'a' for x in <l>)\nif any(lazy) != any(lazy):\n    <act>",
    "wanted = 'a'\nlazy = (x for x in <l> if x == wanted)\nwanted = 'b'\nif list(lazy):\n    <act>",
    "found = []\nlazy = (x for x in <l> if x in found)\nfound.append('a')\nfor x in lazy:\n    <act>",
    "try:\n    <block>\nexcept <error>:\n    <block>",
    "try:\n    value = <s>\nexcept <error>:\n    return\nif value == <s>:\n    <act>",
    "match <s>:\n    case 'a' | 'b':\n        <block>\n    case str() if <b>:\n        <act>",
    "match spec:\n    case {'l': [x], 'b': True}:\n        <act>",
    "if (value := <s>) and value != <s>:\n    <act>",
]
EDITS = [
    *("spec['s'] = <s>", "spec['n'] = <n>", "spec['b'] = True", "spec['m'] = 1", "spec.setdefault('t', 'a')"),
    *("spec.pop('t', None)", "spec.setdefault('d', {})['a'] = <s>", "spec['l'] = <l>", "spec['d'] = <d>"),
    *("spec['l'].extend(<l>)", "spec['d'].update(<d>)", "spec['l'][:] = [x for x in spec['l'] if x != <s>]"),
    *("spec['l'] = [x for x in spec.get('l', []) if x]", "spec['d'] = {**spec.get('d', {}), 'a': 'a'}"),
    "request.labels.setdefault('a', 'a')",
]
POD_EDITS = [
    *("pod.spec.hostname = <s>", "pod.spec.hostPID = None", "pod.spec.securityContext.runAsNonRoot = True"),
    *(
        "pod.metadata.labels['a'] = <s>",
        "pod.spec.nodeSelector.setdefault('a', 'b')",
        "pod.spec.containers[0].args = <l>",
    ),
    "pod.spec.containers[0].env.upsert({'name': 'a', 'value': <s>})",
]
VIOLATIONS = [
    *("yield 'no'", "yield f'no: {spec}'", "yield 'no ' + <s>", "yield Violation('no', field='spec.s')"),
    *("yield from <l>", "yield <s>", "request.warn('hm')", "raise KeyError"),
]
# Each goes before the policy. `edit` is called once the gate has been derived.
TRICKS = {
    "": "",
    "alias": "def edit():\n    other = NAMES\n    other.add('k')\n    table = [TABLE][0]\n    table['k'] = 0",
    "rebinding": "def edit():\n    global PREFIXES, NAMES\n    PREFIXES, NAMES = ('b',), {'ab'}",
    "helper": "def grow(items):\n    items.add('ab')\ndef edit():\n    grow(NAMES)",
    "shadow": "len = lambda value: 1\nany = all",
}


def _fill(random, text, forms, depth=0):
    def choose(found):
        if found[1] == "p":
            return repr(random.choice(PATTERNS))
        options = [form.strip() for form in re.split("[;\n]", forms[found[1]])]
        simple = [form for form in options if not re.search("<[a-z]>", form)]
        return _fill(random, random.choice(simple if random.random() < depth / 2.5 else options), forms, depth + 1)

    return re.sub("<([a-z])>", choose, text)


def _block(random, acts, depth=0):
    def nested(found):
        inner = {
            "act": lambda: random.choice(acts),
            "block": lambda: _block(random, acts, depth + 1),
        }[found[2]]()
        return "\n".join(found[1] + line for line in inner.splitlines())

    text = random.choice(BLOCKS[:8] if depth else BLOCKS)
    text = text.replace("<leave>", random.choice(["continue", "break", "return"]))
    text = text.replace("<error>", random.choice(["KeyError", "(IndexError, ValueError)", "Exception"]))
    return re.sub("( *)<(act|block)>", nested, text)


def any_program(random, name="generated"):
    """Return the text of a module with one policy, and the resource that it is on."""
    on_pods, mutates = random.random() < 0.25, random.random() < 0.25
    acts = (POD_EDITS if on_pods else EDITS) if mutates else VIOLATIONS
    blocks = [_block(random, acts) for _ in range(random.choice([1, 1, 2, 3]))]
    blocks += [random.choice(acts)] if mutates and random.random() < 0.5 else []
    lines = ["spec = request.object['spec']", *["pod = Pod(request.object)"] * on_pods, *"\n".join(blocks).splitlines()]
    options = "operations=['CREATE', 'UPDATE']" if mutates else f"allow_existing={random.random() < 0.5}"
    resource = "pods" if on_pods else WIDGETS
    body = _fill(random, "".join(f"    {line}\n" for line in lines), ON_PODS if on_pods else FORMS)
    head = f"@{'mutate' if mutates else 'validate'}({resource!r}, name={name!r}, {options})"
    prefix = "" if "yield from" in body else random.choice(["", "async "])
    trick = TRICKS[random.choice([*TRICKS, *[""] * 20])]
    return f"{PRELUDE}{trick}\n{head}\n{prefix}def policy(request):\n{body}", resource


def _some(random, make, most=4):
    return [make() for _ in range(random.randrange(most + 1))]


def any_widget(random):
    def text():
        return random.choice(TEXTS[:5] if random.random() < 0.6 else TEXTS)

    def number():
        return random.choice(NUMBERS[:5] if random.random() < 0.7 else NUMBERS)

    spec = {"s": text(), "t": text(), "n": number(), "m": number(), "b": random.random() < 0.5}
    spec |= {key: _some(random, text) for key in "lk"} | {
        key: dict(_some(random, lambda: (text(), text()))) for key in "de"
    }
    spec |= {"q": random.choice(AMOUNTS), "r": random.choice(AMOUNTS), "i": random.choice(IMAGES)}
    spec["c"] = _some(random, lambda: {"s": text(), "n": number(), "l": _some(random, text, 2)})
    for holder in [spec] * random.choice([0, 0, 1, 2, 4]) + [
        one for one in [spec["d"], *spec["c"]] if random.random() < 0.1
    ]:
        key = random.choice([*holder] or ["a"])
        holder[key] = copy.deepcopy(random.choice(ODD))
        if random.random() < 0.4:
            del holder[key]
    metadata = {"name": random.choice("ab")} | random.choice([{}, {"labels": {"a": random.choice("abA")}}])
    return {"apiVersion": "programs.example.com/v1", "kind": "Widget", "metadata": metadata, "spec": spec}


def any_pod(random):
    def some_of(**fields):
        return {key: random.choice(values) for key, values in fields.items() if random.random() < 0.6}

    def container(name):
        amounts = some_of(limits=[{"cpu": "1"}], requests=[{"cpu": "1"}, {"memory": "1"}])
        return {"name": name, "image": random.choice(IMAGES[:6]), "resources": amounts} | some_of(
            args=[["a"], ["b", "a"], [""]],
            env=[[{"name": "a", "value": "a"}], [{"name": "a"}, {"name": "b", "value": "b"}]],
            securityContext=[{}, {"privileged": False}],
            ports=[[{"containerPort": 80}]],
        )

    spec = {"containers": list(map(container, random.sample("abc", random.randint(1, 2))))} | some_of(
        hostname="ab",
        hostPID=[True],
        hostNetwork=[True],
        nodeSelector=[{"a": "a"}, {"a": "b", "b": ""}],
        os=[{"name": "linux"}],
        securityContext=[{}, {"runAsUser": 0}, {"runAsUser": 2, "runAsNonRoot": True}],
        volumes=[[{"name": "a", "emptyDir": {}}], [{"name": "b", "secret": {"secretName": "a"}}]],
        tolerations=[[{"key": "a", "operator": "Exists"}]],
    )
    metadata = {"name": "a"} | some_of(labels=[{"a": "a"}, {"b": "A"}], annotations=[{"a": ""}])
    return copy.deepcopy({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


def any_write(random, resource):
    """Return an object, and the old one or None. An old one differs in at most a few places."""
    make = any_pod if resource == "pods" else any_widget
    obj, other = make(random), make(random)
    if random.random() < 0.5:
        return obj, None
    old = copy.deepcopy(obj) | (
        {"metadata": other["metadata"] | {"name": obj["metadata"]["name"]}} if random.random() < 0.4 else {}
    )
    for key in random.sample(sorted({*obj["spec"], *other["spec"]}), random.choice([0, 1, 1])):
        old["spec"].pop(key, None)
        old["spec"] |= {key: other["spec"][key]} if key in other["spec"] else {}
    return json.loads(json.dumps([obj, old], sort_keys=True))  # as the API server orders them
