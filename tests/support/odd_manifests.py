"""Seeded changes to a manifest that follow the API server's own schema: empty, blank, null and odd values."""

QUANTITIES = [
    0,
    1,
    2,
    0.5,
    0.25,
    1.5,
    1000,
    1e9,
    1e-7,
    0.0001,
    "0.5",
    "1000m",
    "1024Mi",
    "1.5Gi",
    "0.5Ki",
    "1e3",
    "12e6",
]
QUANTITIES += [
    "+1",
    "1.500",
    "007",
    "100u",
    "1500u",
    "1500000n",
    "8Ki",
    "1000Mi",
    "1E-2",
    "2000k",
    "0Gi",
    "1.0001",
    ".5",
]
SPECIAL = {
    "Quantity": QUANTITIES,
    "IntOrString": [0, 1, 80, "", "web", "10%"],
    "Time": ["2030-01-01T00:00:00Z", "2030-01-01T02:00:00.5+02:00"],
    "MicroTime": ["2030-01-01T02:00:00.000000+02:00"],
}
SCALARS = {"string": ["", "", "a"], "integer": [0, 0, 1, 2.0], "number": [0, 1.0, 1.5], "boolean": [False, False, True]}
# The schema lists no values for these, though defaults depend on them.
TEXTS = {
    "image": ["nginx", "nginx:latest", "nginx:1", "Not an image", "a.io/b:latest@sha256:" + "a" * 64],
    "kind": ["User", "Group", "ServiceAccount", "PersistentVolumeClaim"],
    "allocationMode": ["All", "ExactCount"],
    "generateName": ["generated-"],
    "clusterIP": ["None"],
    "strategy": ["None", "Webhook"],
}
KEYS = {"Quantity": ["cpu", "memory"]}


class Varier:
    def __init__(self, openapi, random, left_out):
        self._definitions, self._random, self._left_out = openapi["definitions"], random, left_out

    def vary(self, manifest, definition, changes):
        """Each change sets one field, at the end of a random walk through the schema."""
        for _ in range(changes):
            identity = {key: manifest[key] for key in ("apiVersion", "kind")}
            manifest.update(self._changed(manifest, {"$ref": definition}, "", 0) | identity)
        return manifest

    def _changed(self, value, schema, field, depth):
        choose, reference = self._random.choice, schema.get("$ref", "").rpartition("/")[2]
        if special := SPECIAL.get(name := reference.rpartition(".")[2]):
            return choose([*special, None])
        schema = self._definitions[reference] if reference else schema
        if not value and self._random.random() < 0.1:
            return None
        is_last = not value and (depth > 12 or self._random.random() < 0.2)
        if inner := schema.get("items"):
            return [] if is_last else [self._changed((value or [None])[0], inner, field, depth + 1), *(value or [])[1:]]
        if inner := schema.get("additionalProperties"):
            key = choose(KEYS.get(inner.get("$ref", "").rpartition(".")[2], ["a"]))
            return {} if is_last else (value or {}) | {key: self._changed((value or {}).get(key), inner, "", depth + 1)}
        if fields := {
            key: one for key, one in schema.get("properties", {}).items() if not {key, f"{name}.{key}"} & self._left_out
        }:
            # Prefer what is there already, and then what has more inside.
            weights = [
                8 if (value or {}).get(key) else 1 if one.get("type") in SCALARS else 2 for key, one in fields.items()
            ]
            key = self._random.choices(list(fields), weights)[0]
            return (
                {}
                if is_last
                else (value or {}) | {key: self._changed((value or {}).get(key), fields[key], key, depth + 1)}
            )
        if schema.get("format") == "byte":
            return choose(["", "YQ==", "YWJj\nZGVm"])
        if schema.get("type") in SCALARS:
            listed = schema.get("enum") or (TEXTS.get(field) if schema["type"] == "string" else None)
            return choose([*listed, ""] if listed else SCALARS[schema["type"]])
        return value
