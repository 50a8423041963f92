import argparse
import copy
import json
import random
import re
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tests.catalogues import cases
from tests.catalogues.altering import altered, has_twins
from tests.catalogues.kyverno_cli import mutated_by, refused_by
from webhookd.errors import LoadError
from webhookd.importing.importer import import_objects
from webhookd.importing.sources import Found, is_policy, read_files
from webhookd.importing.writing import as_file
from webhookd.installation.names import Installation
from webhookd.kube.decoding import decode_object
from webhookd.kube.fields import object_problems
from webhookd.kube.objects import without_nulls
from webhookd.loading.sources import load
from webhookd.loading.yaml_files import load_yaml
from webhookd.registration.registering import Placement, register
from webhookd.testing import admit

counts, faults = Counter(), []


def enforcing(result):
    """As in the catalogues' tests."""
    return load_yaml(as_file([policy | {"mode": "enforce"} for policy in result.policies]), "imported")


def count_gates(result):
    direct = [
        one | {"mode": "enforce"} | ({"workloads": "off"} if "workloads" in one else {}) for one in result.policies
    ]
    entries = load(load_yaml(as_file(direct), "gates")).entries
    counts["imported"] += 1
    for title, has_backstop in (("a gate", False), ("a gate, or with gates.mutators a backstop", True)):
        plan = register(entries, Placement(Installation(), mutators=has_backstop)).gates
        failing = (entry for entry in plan.entries if entry.key not in plan.guarded)
        counts[f"imported, with {title}"] += all(entry.key in plan.expressions for entry in failing)


def judge_case(title, policies, case, crds):
    """Return the result if it goes against the label."""
    try:
        if any(problem.fault == "missing" for problem in object_problems(case.obj)):
            raise LoadError("the API server would refuse it")
        result = admit(policies, case.obj, cached=crds)
    except LoadError as error:
        counts[f"{title} cases that are invalid, or need more than the object"] += 1
        faults.extend([f"GATE {case.origin}: {error}"] * ("gate" in str(error)))
        return None
    counts[f"{title} cases"] += 1
    return result if result.allowed != case.is_good else None


def note_wrong(case, result):
    what = "allowed" if result.allowed else f"refused: {result.violations[0].message[:150]}"
    faults.append(f"LABEL {case.origin}: {case.obj['kind']} {case.obj['metadata'].get('name')} was {what}")


def judge_labels(found, labelled, crds, folder):
    """A label is set aside only if Kyverno itself goes against it, on the object as a cluster would send it."""
    rules = found.obj["spec"].get("rules", ())
    for rule in {case.rule for case in labelled}:
        own = [one for one in rules if one["name"] == rule.removeprefix("autogen-").removeprefix("cronjob-")]
        policy = found.obj | {"spec": found.obj["spec"] | {"rules": own}} if own else found.obj
        policies = enforcing(import_objects(list(map(Found, [policy, *crds]))))
        for case in (case for case in labelled if case.rule == rule):
            if result := judge_case("Kyverno", policies, case, crds):
                (file := folder / "policy.yaml").write_text(json.dumps(policy))
                refused = refused_by(file, [admit(_NOTHING, case.obj, cached=crds).object], folder)
                if refused is not None and bool(refused) != result.allowed:
                    counts["Kyverno cases whose label Kyverno too goes against"] += 1
                else:
                    note_wrong(case, result)


def compare(file, policies, labelled, crds, arguments, folder):
    """Only on what a policy judges itself, since a workload is judged here by its Pod."""
    chance, is_mutator = random.Random(f"{file.name}{arguments.seed}"), any(one.mutates for one in policies)
    has_pods = any(resource.is_pods for one in policies for resource in one.match.resources)
    seeds = [without_nulls(one) for one in labelled if one["kind"] == "Pod" or not has_pods]
    sent, text = {}, file.read_text().partition("\nspec:")[2]
    for number in range(arguments.altered * 3 if seeds else 0):
        obj = altered(chance, seeds, text)
        obj["metadata"]["name"] = name = f"{obj['metadata'].get('name', 'a')}-{number}"
        if obj["kind"] == "Pod":  # or only our side would see the token's volume
            obj.setdefault("spec", {}).setdefault("automountServiceAccountToken", False)
        with suppress(LoadError):
            if len(sent) < arguments.altered and not (object_problems(obj) or has_twins(obj)):
                as_sent = admit(_NOTHING, obj, cached=crds).object
                sent[name] = as_sent, admit(policies, as_sent, cached=crds)
    objects = [obj for obj, _ in sent.values()]
    if is_mutator and objects:
        theirs = mutated_by(file, objects, folder)
        for name, (obj, ours) in sent.items():
            counts["altered objects, mutated"] += 1
            if in_default(ours.object) != in_default(theirs.get(name, obj)):
                faults.append(f"MUTATION {file}: {obj}\n  ours {ours.patch}\n  theirs {theirs.get(name)}")
        return
    # The CLI takes the object for the old one too.
    for operation in ("CREATE", "UPDATE")[: 1 + ("ClusterPolicy" in file.read_text() and "cel:" not in text)]:
        if operation == "UPDATE":
            (enforced := folder / "enforced.yaml").write_text(
                file.read_text().replace(": Audit", ": Enforce").replace(": audit", ": Enforce")
            )
        refused = (
            refused_by(file if operation == "CREATE" else enforced, objects, folder, operation) if objects else None
        )
        for name, (obj, ours) in sent.items() if refused is not None else ():
            if operation == "UPDATE":
                ours = admit(policies, obj, old=copy.deepcopy(obj), cached=crds)
            counts[f"altered objects, {operation}"] += 1
            counts[f"altered objects, {operation}, that Kyverno refuses"] += name in refused
            if ours.allowed == (name in refused):
                what = f"ALLOWED {operation}" if ours.allowed else f"STRICTER {operation}"
                faults.append(f"{what} {file}: {refused.get(name) or ours.violations[0].message}"[:400] + f"\n  {obj}")


def in_default(obj):
    """The CLI gives every object a namespace."""
    return decode_object(obj | {"metadata": {"namespace": "default"} | obj["metadata"]})


def kyverno(root, arguments, folder):
    crds = list(read_files([str(root / ".chainsaw/crds")]))
    for found in (one for one in read_files([str(root)]) if is_policy(one.obj["apiVersion"], one.obj["kind"])):
        file, rules = Path(found.origin.rpartition(":")[0]), found.obj["spec"].get("rules", ())
        if not re.search(arguments.only, str(file)):
            continue
        has = {key for rule in rules for key in rule} | {found.obj["kind"]}
        title = (
            "validating"
            if has & {"validate", "ValidatingPolicy"}
            else "mutating"
            if has & {"mutate", "MutatingPolicy"}
            else "other"
        )
        result = import_objects([found, *crds])
        counts[f"Kyverno's {title} policies"] += 1
        counts[f"Kyverno's {title} policies that came over"] += len(result.came_over)
        if result.came_over:
            policies, labelled = enforcing(result), list(cases.of_kyverno(file, found.key))
            count_gates(result)
            needed = [
                one.obj
                for one in crds
                if any(
                    one.obj["metadata"]["name"].partition(".")[0] in str(each["resources"])
                    for each in result.policies
                    if "resources" in each
                )
            ]
            if title == "validating" and not arguments.no_labels:
                judge_labels(found, labelled, needed, folder)
            others = [
                obj
                for path in file.parent.glob(".*/*.yaml")
                for obj in cases.objects_in(path)
                if obj["kind"] in ("Pod", "Namespace", "Service", "Deployment", "Ingress", "ServiceAccount")
            ]
            if arguments.altered and "namespaceObject" not in file.read_text():  # the CLI has none
                compare(file, policies, [case.obj for case in labelled] or others, needed, arguments, folder)


def gatekeeper(root):
    for template in (
        one for one in sorted(root.glob("library/*/*/template.yaml")) if "K8sNativeValidation" in one.read_text()
    ):
        results = [
            (import_objects(list(read_files([str(template), str(constraint)]))), labelled)
            for constraint, labelled in cases.of_gatekeeper(template)
        ]
        counts["Gatekeeper's CEL templates"] += 1
        counts["Gatekeeper's CEL templates that came over"] += all(result.came_over for result, _ in results)
        for result, labelled in results:
            faults.extend(f"LEFT OUT {found}: {why}" for found, why in result.left_out)
            if result.came_over:
                count_gates(result)
                for case in labelled:
                    if wrong := judge_case("Gatekeeper", enforcing(result), case, []):
                        note_wrong(case, wrong)


_NOTHING = load_yaml("policies: [{use: cel, resources: [nodes], with: {validations: [{expression: 'true'}]}}]", "none")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kyverno", type=Path, help="a clone of kyverno/policies")
    parser.add_argument("gatekeeper", type=Path, help="a clone of open-policy-agent/gatekeeper-library")
    parser.add_argument("--altered", type=int, default=20, help="objects for each policy")
    parser.add_argument("--only", default="", help="a pattern for the paths of Kyverno's policies")
    parser.add_argument("--no-labels", action="store_true")
    parser.add_argument("--seed", default="")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        kyverno(arguments.kyverno, arguments, Path(folder))
    if not (arguments.only or arguments.no_labels):
        gatekeeper(arguments.gatekeeper)
    print(*faults, *(f"{count:6,} {title}" for title, count in sorted(counts.items())), sep="\n")
    print(Counter(" ".join(word for word in fault.split()[:2] if word.isupper()) for fault in faults))
    return any(not fault.startswith("STRICTER") for fault in faults)


sys.exit(main())
