"""Random expressions that are mostly well typed. A capital letter in braces stands for an expression of that type."""

import re

LEAVES = {
    "I": "0;1;2;3;-1;-7;64;9223372036854775807;-9223372036854775808;object.spec.activeDeadlineSeconds",
    "U": "0u;1u;5u;18446744073709551615u;9223372036854775808u",
    "D": "0.0;1.0;-1.5;0.1;2.5;1e6;1e21;1e-7;123456.789;9223372036854775808.0;1.7e308",
    "S": "'';'a';'ab';'a,b,,c';' Ab ';'héllo';'𝄞x';'12';'-3';'1.5';'true';'a/b.c';object.spec.containers[0].image",
    "B": "true;false;has(object.spec.nope);has(object.spec.containers);object.spec.automountServiceAccountToken",
    "Y": "b'';b'a';b'\\xff';b'h\\303\\251'",
    "L": "[1];[3, 1, 2];[0, 0];[1, 9223372036854775807];[1].filter(n, n < 0)",
    "W": "['a'];['b', 'a', 'b'];object.spec.containers[0].args;object.spec.containers.map(c, c.name)",
    "M": "{'a': 1};{'a': 1, 'ab': 2}",
    "N": "duration('0s');duration('1h30m');duration('-1.5s');duration('250ms');duration('2540400h')",
    "T": "timestamp('2024-02-29T23:59:59.5Z');timestamp('1969-12-31T20:00:00-05:00');timestamp('9999-12-31T23:59:59Z')",
    "Q": "quantity('1');quantity('500m');quantity('1.5Gi');quantity('-2k');quantity('1e3');"
    "quantity('9E');quantity('1n')",
    "O": "optional.of(1);{'a': 1}.?b;[4][?0];object.spec.?activeDeadlineSeconds",
    "R": "'a';'^a.*$';'[0-9]+';'(?i)AB';'';'\\\\w';'.';'b*'",
    "Z": "'UTC';'Asia/Kolkata';'America/New_York';'-03:30';'+14:00'",
    "X": "dyn(null);object.spec.nope;object.spec.containers[1].resources;oldObject;object.metadata.labels.app",
}
FORMS = {
    "I": """{I} + {I};{I} - {I};{I} * {I};{I} / {I};{I} % {I};-{I};int({D});int({U});int({S});int({T});size({S});
        size({Y});{L}.size();{L}[{I}];{M}[{S}];{S}.indexOf({S});{S}.lastIndexOf({S});{S}.indexOf({S}, {I});
        {S}.lastIndexOf({S}, {I});{L}.sum();{L}.min();{L}.max();{L}.indexOf({I});{W}.lastIndexOf({S});{B} ? {I} : {I};
        {O}.orValue({I});{O}.value();{T}.getHours({Z});{T}.getDayOfYear({Z});{T}.getDayOfWeek();{T}.getMonth({Z});
        {T}.getMilliseconds();{N}.getMinutes();{N}.getSeconds();{N}.getMilliseconds();{Q}.asInteger();sign({Q});
        {Q}.compareTo({Q});size({X})""",
    "U": "{U} + {U};{U} - {U};{U} * {U};{U} / {U};{U} % {U};uint({I});uint({D});uint({S})",
    "D": "{D} + {D};{D} - {D};{D} * {D};{D} / {D};-{D};double({I});double({U});double({S});[{D}, {D}].sum()",
    "S": """{S} + {S};string({I});string({U});string({D});string({B});string({Y});string({N});string({T});{S}.trim();
        {S}.lowerAscii();{S}.upperAscii();{S}.charAt({I});{S}.substring({I});{S}.substring({I}, {I});
        {S}.replace({S}, {S});{S}.replace({S}, {S}, {I});{W}.join();{W}.join({S});{W}[{I}];{W}.max();{S}.find({R});
        strings.quote({S});'%s'.format([{X}]);'%d|%x'.format([{I}, {U}]);'%.2f'.format([{D}]);'%s'.format([{D}]);
        '%e'.format([{D}]);'%b %o'.format([{I}, {I}]);'%s'.format([{L}])""",
    "B": """{B} && {B};{B} || {B};!{B};{I} < {I};{I} <= {D};{U} > {I};{D} >= {U};{D} < {D};{S} < {S};
        {Y} < {Y};{N} < {N};{Q} != {Q};{Q} in [{Q}];
        {T} >= {T};{X} == {X};{X} != {X};{X} < {X};{X} in [{X}];{I} in {L};{S} in {M};{S} in {W};{S}.contains({S});
        {S}.startsWith({S});{S}.endsWith({S});{S}.matches({R});bool({S});{L}.all(n, n < {I});{L}.exists(n, {I} / n > 0);
        {L}.exists_one(n, n == {I});{M}.all(k, v, v > size(k));{L}.exists(i, n, i == n);{L}.isSorted();{O}.hasValue();
        sets.contains({L}, {L});sets.intersects({W}, {W});sets.equivalent({L}, {L});{Q}.isInteger();{Q} == {Q};
        {Q}.isLessThan({Q});isQuantity({S});has({X}.limits);{X}.?limits.hasValue();{X} || {B};{L} == {L};{O} == {O}""",
    "Y": "{Y} + {Y};bytes({S})",
    "L": """{L} + {L};[{I}, {I}];{L}.map(n, n * {I});{L}.filter(n, n > {I});{L}.map(n, n > 0, n - 1);[?{O}, {I}];
        {W}.map(s, size(s));{L}.transformList(i, n, i + n)""",
    "W": "{S}.split({S});{S}.split({S}, {I});{S}.findAll({R});{S}.findAll({R}, {I});[{S}, {S}];{W} + {W}",
    "M": "{{S}: {I}};{M}.transformMap(k, v, v + {I});{?{S}: {O}}",
    "N": "{N} + {N};{N} - {N};{T} - {T};duration(string({I}) + 's')",
    "T": "{T} + {N};{T} - {N};timestamp({I})",
    "Q": "{Q}.add({Q});{Q}.sub({Q});{Q}.add({I});quantity({S})",
    "O": "{L}[?{I}];{M}[?{S}];{O}.or({O});{O}.optMap(n, n + {I});optional.ofNonZeroValue({I});"
    "{O}.optFlatMap(n, {L}[?n])",
    "X": "dyn({I});dyn({U});dyn({D});dyn({S});dyn({B});dyn({L});dyn({M});dyn({Y});dyn({N});{X} + {X};"
    "{X}[{X}];{X} * {X}",
}


def expression(chance, kind=None, depth=3):
    kind = kind or chance.choice("IIIUDSSSBBBBYLWMNTOX")
    table = FORMS if kind in FORMS and depth and (depth == 3 or chance.random() < 0.55) else LEAVES
    form = chance.choice(table[kind].split(";")).strip()
    return re.sub(r"\{([A-Z])\}", lambda hole: f"({expression(chance, hole[1], depth - 1)})", form)
