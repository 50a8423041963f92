"""Random CEL rules of the kind that people write, and objects whose fields have any type at all."""

import re

FORMS = {
    "B": """{B} && {B};{B} || {B};!({B});({B}) ? ({B}) : ({B});has({P}.a);{P}.?b.hasValue();{V} == {V};{V} != 'a';{V};
        {I} < {V};{V} >= 2;{I} == 1;{S}.startsWith('a');{S}.contains({S});{S}.matches('^a+$');{S} in {P};
        {V} in ['a', 'b'];{V} in {L};{L}.all(x, x == 'a');{L}.exists(x, x.a == {V});{L}.exists_one(x, x == 1);
        {L}.all(list, {L}.exists(x, x == list));quantity({S}).isLessThan(quantity('1Gi'));variables.first;
        request.operation == 'CREATE';'staff' in request.userInfo.groups;oldObject == null;({B}) == true;
        {V} in ['a', {V}];size({V}) == 1.0;(({B}) ? 'a' : null) != 'b';{V} + {V} == {V}""",
    "V": "{P};{P};{P}.?a.orValue(1);{P}.?a.?b.orValue('a');{P}[0];{P}['a'];{P}[?'b'].orValue(true);variables.second",
    "P": "object.spec;object.spec;object.spec.a;object.spec.b;object.spec.a.b;oldObject.spec",
    "S": "{V};'a';({V} + 'a');{V}.lowerAscii();{V}.split('/')[0]",
    "I": "1;size({V});int({V});({V} + 1);({V} * 3);({V} / 2);(({B}) ? 1 : 2)",
    "L": "{V};{P}.?a.orValue([]);({P}.a + {P}.b);{V}.filter(y, y != 'b');{V}.map(y, y.a)",
}
VARIABLES = [{"name": "first", "expression": "has(object.spec.a)"}, {"name": "second", "expression": "object.spec.b"}]
SCALARS = [None, True, False, 0, 1, 2, 1.5, 2**62, "", "a", "a", "A/b", "b", "12", "1Gi", "1e1000", "a" * 400]


def rule(random, kind="B", depth=3):
    forms = [form.strip() for form in FORMS[kind].split(";")]
    form = random.choice([form for form in forms if depth > 0 or "{B}" not in form])
    return re.sub(r"\{([A-Z])\}", lambda hole: rule(random, hole[1], depth - 1), form)


def value(random, depth=3):
    roll = random.random()
    if depth == 0 or (roll < 0.35 and depth < 3):
        return random.choice(SCALARS)
    if roll < 0.75 or depth == 3:
        return {key: value(random, depth - 1) for key in "ab" if random.random() < 0.85}
    return ["a"] * 150 if roll > 0.99 else [value(random, depth - 1) for _ in range(random.randrange(4))]
