"""A mistake in a policy's options or parameters is refused at load, with its line and the fix."""

import pytest

from webhookd.errors import LoadError
from webhookd.loading.sources import load

SIDECAR = "{name: a, image: b}"
ITEMS = {
    "use: allowed-registries, with: {registries: []}": "would refuse every Pod",
    "use: allowed-registries, with: {registries: ['a.*.test']}": "one wildcard may stand in the first",
    "use: rewrite-registry, with: {from: a.test/b, to: a.test}": "a second pass could rewrite again",
    "use: inject-container, with: {containers: []}": "give containers, init containers or volumes",
    "use: inject-container, with: {containers: [{image: b}]}": "a mapping with a name",
    "use: inject-container, with: {containers: [{name: a, image: ''}]}": "add an image",
    f"use: inject-container, with: {{containers: [{SIDECAR}], initContainers: [{SIDECAR}]}}": "two items are named",
    "use: service-types, with: {allow: [Nodeport]}": "did you mean 'NodePort'",
    "use: service-types, with: {externalIps: [10.0.0.0/8]}": "not ranges",
    "use: replica-limits": "give min, max or both",
    "use: replica-limits, with: {min: 3, max: 2}": "3 is above max",
    "use: replica-limits, with: {max: 4294967296}": "not a number of replicas",
    "use: replica-limits, with: {max: many}": "expected a whole number",
    "use: replica-limits, with: {max: 2}, resources: [deployments/scale]": "their scale is judged too",
    "use: pod-security, with: {level: baseline, skip: [host-port]}": "did you mean 'host-ports'",
    "use: read-only-root, with: {a: b}": "takes no parameters",
    "use: pinned-images, with: digest": "expected a mapping of require",
    "use: pinned-images, allowExisting: maybe": "expected true or false",
    "use: pinned-images, operations: []": "give a list of CREATE",
    "use: pinned-images, namespaces: []": "leave it out for every namespace",
    "use: pinned-images, namespaces: {a: b}": "expected a list",
    "use: pinned-images, namespaceSelector: [a]": "expected a mapping",
    "use: pinned-images, message: ' '": "give a text",
    "use: pinned-images, gate: 'true'": "give a CEL expression",
    "use: pinned-images, gate: 'namespaceObject == null'": "a gate gets no namespaceObject",
    "use: pinned-images, matchConditions: [{name: a}]": "each with a name and a CEL expression",
    "use: pinned-images, matchConditions: [{name: webhookd/a, expression: 'true'}]": "is taken",
    "use: pinned-images, workloads: enforce, matchConditions: [{name: a, expression: 'true'}]": "drop one of them",
    "use: pinned-images, objectSelector: {matchExpressions: [{key: a, operator: Within}]}": "Within",
    "use: required-labels, with: {keys: [a]}, resources: []": "name at least one",
    "use: cel, resources: [pods], with: {validations: []}": "validation",
}
OTHERS = {
    "workloadKinds: [{resource: pods, template: spec}]": "not the name of a CRD",
    "workloadKinds: [{resource: a.b.test, template: 'spec template'}]": "as a path",
    "workloadKinds: {resource: a.b.test}": "expected a list",
    "policies: [pinned-images]": "expected a mapping for each item",
    "policies: [{use: default-labels, with: {labels: {a: b}}}]\n"
    "exceptions: [{policy: default-labels, reason: a, containers: [b]}]": "is a mutator",
    "policies: *all": "names no anchor",
    "policies: !include a.yaml": "is not supported",
}


@pytest.mark.parametrize(
    ("text", "words"), [*((f"policies: [{{{item}}}]", ITEMS[item]) for item in ITEMS), *OTHERS.items()]
)
def test_it_is_named_with_its_line(tmp_path, text, words):
    (path := tmp_path / "policies.yaml").write_text(f"# ours\n{text}\n")
    with pytest.raises(LoadError, match=rf"^{path}:[23]: .*{words}"):
        load([path])
