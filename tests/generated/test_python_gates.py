"""Gates that are derived from Python: how much they spare, and that they spare nothing else."""

import json
import random
import subprocess
import sys
from collections import Counter

import pytest

from tests.support import python_programs
from tests.support.api import pod
from tests.support.gate_cases import as_review
from tests.support.process import environment, webhookd
from tests.support.python_gates import CORPUS, Derived, corpus
from tests.support.reviews import deployment
from tests.support.scale import scaled
from tests.support.tools import ROOT
from webhookd import validate
from webhookd.kube.decoding import decode
from webhookd.loading.sources import load
from webhookd.python_gates import deriving
from webhookd.registration.explaining import explain_gates
from webhookd.registration.planning import plan_gates
from webhookd.testing import admit


def extents(*sources):
    return {name: gate.extent for name, gate in explain_gates(plan_gates(load(sources).entries)).items()}


@pytest.mark.parametrize("part", ["open", "held"])
def test_ordinary_policies_get_gates_that_spare_good_objects_and_no_bad_one(part, figure):
    counts = Counter()
    for path, good, bad in corpus(part):
        counts.update(extents(path).values())
        counts.update("waiting" if admit(path, **case).needs_replica else "spared" for case in good)
        options = load([path]).policies[0].options
        if (options.mode, options.failure_policy) == ("enforce", "Fail"):  # the others refuse nothing in an outage
            assert all(admit(path, **case).needs_replica for case in bad), path
            counts["bad"] += len(bad)
    assert counts["full"] + counts["partial"] >= 4 * counts["none"]
    assert counts["spared"] >= 4 * counts["waiting"]
    figure(f"{part}: {dict(counts)}")


def test_our_own_examples_get_full_gates(tmp_path):
    webhookd("init", tmp_path)
    sources = [tmp_path / "policies", *(ROOT / f"bench/contenders/{name}.py" for name in ("plain_def", "async_def"))]
    for source in [*sources, ROOT / "examples/policies/team.py"]:
        assert {*extents(source).values()} == {"full"}
    older = pod(labels={"a": "b"})
    assert [admit(sources[0], older, old=old).needs_replica for old in (pod(), pod(labels={"team": "a"}))] == [
        False,
        True,
    ]


@pytest.mark.parametrize("share", range(4))
def test_no_generated_program_acts_on_a_write_that_its_gate_skips(tmp_path, share, figure):
    counts = Counter()
    for seed in range(share, scaled(120, 10_000), 4):
        text, resource = python_programs.any_program(seeded := random.Random(seed))
        derived = Derived(tmp_path, text)
        assert "report this bug" not in str(derived.policy.body.gate), (seed, text)
        counts["gated" if derived.gates[0] else "ungated"] += 1
        for _ in range(25 if derived.gates[0] else 0):
            obj, old = python_programs.any_write(seeded, resource)
            sent, entry = as_review(obj, old, resource), 0
            if len(derived.gates) > 1 and seeded.random() < 0.4:
                obj["spec"] = decode(obj["spec"], "core.v1.PodSpec")
                kind = seeded.choice(["Deployment", "CronJob", "StatefulSet", "DaemonSet"])
                sent, entry = as_review(deployment(obj, kind=kind), None, f"{kind.lower()}s"), 1
            if derived.skips(sent, entry):
                counts["previews" if entry else "writes"] += 1
                assert not derived.acts(sent, entry), f"{seed}\n{text[text.index('@') :]}\n{sent.object}\n{old}"
    assert counts["gated"] > counts["ungated"] * 0.8
    assert counts["writes"] > 5 * counts["gated"]
    figure(f"generated programs, and what their gates rightly skipped: {dict(counts)}")


def test_every_process_derives_the_same_text():
    command = [sys.executable, "-m", "webhookd", "policies", "-o", "json", CORPUS / "open"]
    first, second = (subprocess.check_output(command, env=environment(PYTHONHASHSEED=seed)) for seed in "12")
    assert (first == second, b'"spares": "' in first) == (True, True)


def test_an_author_is_told_where_a_gate_stops_and_what_to_do(tmp_path):
    (source := tmp_path / "rules.py").write_text(
        "import urllib.request\nfrom webhookd import validate\nprint('loading')\n"
        "@validate('pods')\ndef scanned(request):\n    if 'skip' in request.labels:\n        return\n"
        "    urllib.request.urlopen('http://127.0.0.1:1')\n"
    )
    (gate,) = (one["gate"] for one in json.loads(webhookd("policies", source, "-o", "json").stdout)["policies"])
    ((stop,), text) = gate["stops"], webhookd("policies", source, "--gates").stdout
    assert (gate["extent"], stop["file"], stop["line"], gate["hasWitness"]) == ("partial", str(source), 8, True)
    assert f"{source}:8: `urllib.request.urlopen(" in text
    assert ("return earlier" in text, gate["spares"] in text, "LIBRARY" in text) == (True, True, False)
    assert "LIBRARY" in webhookd("policies", source, "--library").stdout


def test_a_policy_loads_whatever_goes_wrong_with_its_gate(tmp_path, monkeypatch):
    tests = "".join(f"    x{n} = request.labels.get('{n}') == 'a'\n" for n in range(40))
    wide = f"from webhookd import validate\n@validate('pods')\ndef wide(request):\n{tests}"
    wide += f"    return [{', '.join(f'x{n}' for n in range(40))}]"
    assert Derived(tmp_path, wide).gates[0] is None
    monkeypatch.setattr(deriving, "Interpreter", None)
    policy = validate("pods", name="a")(lambda request: None)
    assert "report this bug" in load([policy]).policies[0].body.gate
    assert admit(policy, pod()).needs_replica
