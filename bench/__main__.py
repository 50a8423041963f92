import argparse
import contextlib
import io
import tempfile
from pathlib import Path
from statistics import median

from bench.auditing import PODS_A_NAMESPACE, during_an_audit
from bench.bodies import BODIES, LARGER, encode
from bench.in_cluster import gate_of, memory_with_policies, start_and_memory, write_milliseconds
from bench.liveness import during_a_pause, during_large_reviews
from bench.mutated_writes import mutated_writes
from bench.offline import check_figures
from bench.policy_sets import set_changes
from bench.servers import LOAD_CORE, SERVER_CORE, Servers
from tests.support.control_plane import ControlPlane
from tests.support.supplied import new_authority, supply
from webhookd.tables import table

# Each: the work, what it is compared with, and the most that the ratio of their CPU may be, if it has a target.
TARGETS = [
    *((work, peer, most) for work in ("async def", "plain def") for peer, most in (("floor", None), ("OPA", 0.5))),
    ("sidecar", "floor", None),
    *((work, "floor", 2.5) for work in ("CEL", "pod-security", "pod-security, passing")),
    ("verify-images", "pod-security, passing", 2),
    ("200 more", "async def", 1.1),
    *((f"{work}, {body}", work, 10) for work in ("async def", "sidecar") for body in LARGER),
]


def spread(values, digits=0):
    return f"{median(values):.{digits}f} ({min(values):.{digits}f}-{max(values):.{digits}f})"


def verdict(met):
    return "met" if met else "MISSED"


def start_all(servers, plane):
    judges = {
        "floor": servers.floor(),
        "async def": servers.webhookd("async_def.py"),
        "200 more": servers.webhookd("async_def.py", "unmatched.py"),
        "plain def": servers.webhookd("plain_def.py"),
        "async def, two cores": servers.webhookd("async_def.py", cores=(SERVER_CORE, LOAD_CORE)),
        "plain def, two cores": servers.webhookd("plain_def.py", cores=(SERVER_CORE, LOAD_CORE)),
        "CEL": servers.webhookd("checks.yaml"),
        "OPA": servers.opa(),
        "sidecar": servers.webhookd("sidecar.py"),
        "pod-security": servers.webhookd("restricted.yaml"),
        "kopf, async def": servers.kopf("async", plane.kubeconfig),
        "kopf, plain def": servers.kopf("plain", plane.kubeconfig),
    }
    for endpoint in judges.values():
        endpoint.prove()
    judges["verify-images"] = servers.verifying()
    return {"transport only": servers.bare("transport"), "transport and decoding": servers.bare("decoding"), **judges}


def per_review(endpoints, folder, arguments):
    work = {name: (endpoint, "pod") for name, endpoint in endpoints.items()}
    work |= {f"{name}, {body}": (endpoints[name], body) for name in ("async def", "sidecar") for body in LARGER}
    work["pod-security, passing"] = (endpoints["pod-security"], "passing")
    work["verify-images"] = (endpoints["verify-images"], "signed")
    rounds = {name: [] for name in work}
    for number in range(arguments.rounds + 1):
        for name, (endpoint, body) in work.items():
            measured = endpoint.load(folder / body, arguments.seconds if number else 1)
            rounds[name] += [measured] if number else []  # the first only warms up
    rows = [
        [
            name,
            spread([each.cpu_microseconds for each in rounds[name]]),
            spread([each.per_second for each in rounds[name]]),
            spread([each.p99_milliseconds for each in rounds[name]], 1),
            round(endpoint.mebibytes),
            f"{endpoint.seconds_to_ready:.2f}",
        ]
        for name, (endpoint, _) in work.items()
    ]
    print(table(["WORK", "CPU µs A REVIEW", "REVIEWS A SECOND", "P99 ms", "MiB", "READY s"], rows), end="\n\n")
    rows = []
    for name, peer, most in TARGETS:
        ratios = [
            ours.cpu_microseconds / theirs.cpu_microseconds
            for ours, theirs in zip(rounds[name], rounds[peer], strict=True)
        ]
        rows.append(
            [name, peer, spread(ratios, 2), *([f"{most:.2f}", verdict(median(ratios) <= most)] if most else ["-", ""])]
        )
    print(table(["WORK", "AGAINST", "CPU RATIO, ROUND BY ROUND", "AT MOST", ""], rows), end="\n\n", flush=True)


def audit_figures(folder, rounds, namespaces=40):
    folder.mkdir()
    with ControlPlane(folder) as plane, contextlib.redirect_stdout(io.StringIO()):
        audit, peak, pairs = during_an_audit(plane, folder, namespaces, rounds)
    (busy, idle), ratios = zip(*pairs, strict=True), [during / without for during, without in pairs]
    print(f"An audit of {namespaces * PODS_A_NAMESPACE} Pods takes {audit['seconds']:.0f} s and {peak} MiB.", end=" ")
    print(f"A review's p99 is {spread(busy, 1)} ms, and {spread(idle, 1)} with none: {spread(ratios, 2)} times.")
    print(f"At most 1.5: {verdict(median(ratios) <= 1.5)}", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parts = ["reviews", "writes", "mutations", "sets", "memory", "policies", "liveness", "audit", "check"]
    parser.add_argument("--only", action="append", choices=parts)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2)
    arguments = parser.parse_args()
    parts = arguments.only or parts
    with contextlib.ExitStack() as stack:
        folder, authority = Path(stack.enter_context(tempfile.TemporaryDirectory())), new_authority()
        supply(folder / "tls", authority)
        for name, review in BODIES.items():
            (folder / name).write_bytes(encode(review))
        plane = stack.enter_context(ControlPlane(folder))
        endpoints = start_all(Servers(folder, stack), plane) if {"reviews", "writes"} & {*parts} else {}
        if "reviews" in parts:
            per_review(endpoints, folder, arguments)
        if "writes" in parts:
            judges = {
                "cel": None,
                "floor": endpoints["floor"],
                "opa": endpoints["OPA"],
                "webhookd": endpoints["async def"],
                "witnessed": endpoints["async def"],
                "unwitnessed": endpoints["async def"],
                "rules-ungated": endpoints["CEL"],
                "rules-gated": endpoints["CEL"],
            }
            gates = {"rules-gated": gate_of("checks.yaml"), "witnessed": gate_of("async_def.py")}
            times = write_milliseconds(
                plane, judges, gates | {"unwitnessed": gates["witnessed"][1:]}, authority[0], 1000
            )
            added = ", ".join(f"{name} +{times[name] - times['none']:.2f}" for name in judges)
            print(f"A write takes {times['none']:.2f} ms; {added}.")
            for name, most in (("unwitnessed", 0.5), ("witnessed", 1.6)):
                ratio = (times[name] - times["none"]) / (times["opa"] - times["none"])
                print(f"Added, {name}, against OPA: {ratio:.2f}. At most {most}: {verdict(ratio <= most)}")
        if "mutations" in parts:
            print(mutated_writes(folder, 300), flush=True)
        if "sets" in parts:
            print(set_changes(folder, 100), flush=True)
        if "memory" in parts:
            for source, most in (("restricted.yaml", 120), ("async_def.py", 160)):
                with contextlib.redirect_stdout(io.StringIO()):
                    starts, (early, late) = start_and_memory(plane, folder, source, folder / "passing", 300_000)
                print(f"In a cluster with {source}: ready in {spread(starts, 2)} s;", end=" ")
                print(f"{early:.1f} and {late:.1f} MiB after 30,000 and 300,000 reviews.", end=" ")
                print(f"At most {most}: {verdict(late <= most)}")
        if "policies" in parts:
            with contextlib.redirect_stdout(io.StringIO()):
                few, many = (memory_with_policies(plane, folder, count) for count in (10, 1000))
            print(f"10 policies take {few:.0f} MiB, and 1,000 take {many:.0f}: {many / few:.2f} times.", end=" ")
            print(f"At most 1.5: {verdict(many / few <= 1.5)}", flush=True)
        if "liveness" in parts:
            with contextlib.redirect_stdout(io.StringIO()):
                times = [*during_large_reviews(folder), ("a pause among 1,000 policies", during_a_pause(plane, folder))]
            rows = [[name, f"{longest:.0f}", verdict(longest <= 250)] for name, longest in times]
            print(table(["/LIVEZ DURING", "LONGEST ms", "AT MOST 250"], rows), end="\n\n", flush=True)
        if "audit" in parts:
            audit_figures(folder / "audit", arguments.rounds)
        if "check" in parts:
            print(*check_figures(plane, folder), sep="\n")


main()
