"""A mistake in a policy's options or parameters is refused at load, with its line and the fix."""

import pytest

from webhookd.errors import LoadError
from webhookd.loading.sources import load

SIDECAR = "{name: a, image: b}"
RULE = "validations: [{expression: 'true'}]"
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
    "use: pinned-images, namespaces: []": "or leave it out",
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
    "use: required-labels, with: {keys: []}": "list at least one label",
    "use: default-labels": "give labels or annotations",
    "use: required-resources, with: {requests: [], limits: []}": "give requests, limits or max",
    "use: required-resources, with: {requests: [memroy]}": "did you mean 'memory'",
    "use: required-resources, with: {max: {cpu: -1}}": "cannot be negative",
    "use: default-resources": "give requests or limits",
    "use: default-resources, with: {requests: {cpu: 2}, limits: {cpu: 1}}": "above its limit, 1; lower it",
    "use: pod-security, with: {level: baseline, version: v1.2}": "use latest, or v1",
    "use: no-cluster-admin, with: {roles: []}": "at least one ClusterRole",
    "use: pinned-images, message: [a]": "expected text",
    "use: pinned-images, objectSelector: {'a b': c}": "not a label key",
    "use: pinned-images, objectSelector: {a: 'b c'}": "not a label value",
    "use: pinned-images, objectSelector: {matchLabels: [a]}": "matchLabels is a mapping",
    "use: pinned-images, objectSelector: {matchExpressions: [a]}": "a mapping of key, operator and values",
    "use: pinned-images, objectSelector: {matchExpressions: [{key: a, operator: In}]}": "take a list of values",
    "use: pinned-images, matchConditions: [{name: a, expression: ' '}]": "a name and a CEL expression",
    "use: required-labels, with: {keys: [a]}, resources: ['*/status']": "a wildcard covers no subresources",
    "use: cel, resources: [pods], with: {validations: []}": "validation",
    "use: cel, resources: [pods], with: {validations: [{expresion: 'true'}]}": "did you mean 'expression'",
    "use: cel, resources: [pods], with: {validations: [{message: a}]}": "add `expression:`",
    "use: cel, resources: [pods], with: {validations: [{expression: [a]}]}": "text",
    f"use: cel, resources: [pods], with: {{{RULE}, variables: [{{name: a-b, expression: '1'}}]}}": "of letters, digits",
    f"use: cel, resources: [], with: {{{RULE}}}": "as in .pods.",
}
OTHERS = {
    "workloadKinds: [{resource: pods, template: spec}]": "not the name of a CRD",
    "workloadKinds: [{resource: a.b.test, template: 'spec template'}]": "as a path",
    "workloadKinds: {resource: a.b.test}": "expected a list",
    "policies: [pinned-images]": "expected a mapping for each item",
    "policies: [{use: default-labels, with: {labels: {a: b}}}]\n"
    "exceptions: [{policy: default-labels, reason: a, containers: [b]}]": "is a mutator",
    "workloadKinds: [{resource: podz, template: spec}]": "did you mean 'pods'",
    "exceptions: [{policy: a, reason: b, serviceAccounts: [deployer]}]": "as NAMESPACE/NAME",
    "exceptions: [{policy: a, reason: b, labels: {'a b': c}}]": "labels: .* not a label key",
    "exceptions: [{policy: a, reason: b, names: [a], expires: 2030-02-31}]": "like 2030-01-31",
    "policies: [{<<: a}]": "<< takes a mapping",
    "policies:\n{{- toYaml .Values.policies }}": "an unrendered template",
    "policies: [\x01]": "holds a control character",
    "[a, b]": "not a policy file",
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: [b]}}": "must be mappings",
    "policies: {a.yaml: {}}": "a Helm values file, which only `check` reads",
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


PYTHON = {
    "validate(['pods', 1])": "a resource is a name like 'pods', not",
    "validate('pods')(3)": "goes directly on a function",
    "validate('pods')(lambda request: None)": "pass name=",
    "validate('pods', allow_existing='yes')(rule)": "not true or false",
    "validate('pods', object_selector='a=b')(rule)": "a selector is a mapping",
    "validate('pods', match_conditions='true')(rule)": "give a list of mappings",
    "validate('pods', match_conditions=[{'name': f'c{n}', 'expression': 'true'} for n in range(65)])(rule)": "at most",
    "Cache('pods', indexes={'a': 'b'})": "give a function of an object",
    "Cache('pods/status')": "holds one resource",
    "Cache('nodes', namespace='a')": "cluster-scoped; remove namespace=",
    "readiness_check(name='a')(lambda: (yield))": "its body would never run",
    "readiness_check(name='a', timeout_seconds=0)(lambda: True)": "not a number above 0",
    "liveness_check(name='drain')(lambda: True)": "its own check named 'drain'",
    "convert('widgets.example.com', kind='a b')": "not a kind",
    "convert('pods')": "takes the name of a CRD",
    "library.pinned_images(require='sha')": "use tag or digest",
    "library.pod_security(level='strict')": "use baseline or restricted",
    "library.cel(resources=['pods'], validations='true')": "give a list of mappings",
    "library.cel(resources=['pods'], validations=['true'])": "each item is a mapping",
    "library.inject_container(containers=[{'name': 'a', 'image': 'b'}], os='mac')": "use linux, windows or any",
    "library.inject_container(containers=[{'name': 'a', 'image': 1j}])": "it is not JSON",
    "from webhookd.kinds import Pood": "Pood",
    "import policies.absent": r"from \.NAME import",
}


@pytest.mark.parametrize("line", PYTHON)
def test_a_mistake_in_python_is_named_with_its_line(tmp_path, line):
    (path := tmp_path / "policies/rules.py").parent.mkdir()
    path.write_text(f"from webhookd import *; from webhookd import library\ndef rule(request): pass\n{line}\n")
    with pytest.raises(LoadError, match=rf"^{path}:3: .*{PYTHON[line]}"):
        load([path])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: {policies: {a.yaml: {}}}\nb: {policies: {b.yaml: {}}}", ":2: these are the policies of a second"),
        ("policies:\n  a.py: {b: c}", ":2: a.py: give the name of a .py or .yaml file, and Python as text"),
        ("policies:\n  a.py: |\n    x = 1\n    1 / 0", ":4: ZeroDivisionError"),
        ("policies:\n  a.yaml: |\n    policies:\n    - use: pined-images", ":4: unknown use"),
    ],
)
def test_a_mistake_in_a_values_file_is_named_with_that_files_line(tmp_path, text, words):
    (path := tmp_path / "values.yaml").write_text(text)
    with pytest.raises(LoadError, match=f"^{path}{words}"):
        load([path], offline=True)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [("a.txt", b"policies: []", ": a policy file's name ends in"), ("a.yaml", b"#\n# caf\xe9", ":2: not valid UTF-8")],
)
def test_a_file_of_the_wrong_kind_is_named(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(LoadError, match=f"{name}{words}"):
        load([tmp_path / name])
