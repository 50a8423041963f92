import argparse
import os
import sys
import traceback

from tests.e2e import (
    argo_cd,
    auditing,
    diagnoses,
    faults,
    installers,
    lifecycle,
    mutations,
    outages,
    platforms,
    policy_sets,
    released,
)
from tests.e2e.lab import WORKLOADS, Lab
from webhookd.tables import table

REPEATED = [
    lifecycle.core,
    released.released,
    lifecycle.disruptions,
    lifecycle.topologies,
    lifecycle.manifest,
    installers.template,
    installers.post_renderer,
    argo_cd.argo_cd,
    argo_cd.argo_cd_native,
    platforms.two_api_servers,
    outages.gated,
    outages.in_python,
    outages.ungated,
    mutations.backstop,
    mutations.native,
    policy_sets.sets,
    policy_sets.sets_rollback,
    faults.faults,
    faults.control,
]
ONCE = [
    outages.tightening,
    auditing.audit,
    lifecycle.options,
    lifecycle.quick_start,
    installers.subchart,
    platforms.cold_start,
    platforms.openshift,
    diagnoses.doctor,
]
GROUPS = {group.__name__.replace("_", "-"): group for group in REPEATED + ONCE}


def main():
    parser = argparse.ArgumentParser(description="Installs, breaks and removes webhookd on the cluster of KUBECONFIG.")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}; default all")
    parser.add_argument("--image", required=True, help="NAME:TAG, which the nodes can pull or already have")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    if not os.environ.get("KUBECONFIG"):
        parser.error("set KUBECONFIG to a throwaway cluster: this drains its nodes and removes any webhookd in it")
    if unknown := set(arguments.groups) - GROUPS.keys():
        parser.error(f"unknown group {unknown.pop()}; there are: {', '.join(GROUPS)}")
    lab = Lab(arguments.image)
    for number in range(arguments.runs):
        for name in arguments.groups or GROUPS:
            if number == 0 or GROUPS[name] in REPEATED:
                try:
                    lab.reset()
                    GROUPS[name](lab)
                except AssertionError:
                    lab.note(f"FAILED {name}:\n{traceback.format_exc()}{lab.webhookd('doctor', check=False).stdout}")
    lab.reset()
    lab.kubectl("delete", "namespace", WORKLOADS, "--wait=false")
    return report(lab)


def report(lab):
    def each(values):
        return ", ".join(f"{value:.0f}" for value in values)

    rows = [
        [
            title,
            row.writes,
            round(row.writes / row.seconds),
            each(row.failed),
            each(row.admitted),
            each(row.spans),
            f"{row.longest_good_seconds:.1f}",
            row.expect,
            "ok" if row.as_expected else "FAILED",
        ]
        for title, row in lab.rows.items()
    ]
    counts = ["EVENT", "WRITES", "A SECOND", "FAILED", "ADMITTED"]
    print(table([*counts, "FAILING FOR (S)", "SLOWEST GOOD (S)", "EXPECTED", ""], rows))
    print("", *lab.notes, sep="\n")
    failed = sum(not row.as_expected for row in lab.rows.values()) + sum(
        note.startswith("FAILED") for note in lab.notes
    )
    print(f"e2e: {sum(row.as_expected for row in lab.rows.values())} passed, {failed} failed")
    return 1 if failed else 0


sys.exit(main())
