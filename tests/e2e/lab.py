"""What the scenarios share: the cluster, the commands, and the table of results."""

import os
import random
import re
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.api import Api, path_of, pod, simple
from tests.support.release import FIRST
from tests.support.tools import ROOT, tool
from tests.support.waiting import eventually
from tests.support.writer import Writer

NAMESPACE, WORKLOADS = "webhookd", "webhookd-e2e"
CHART = ROOT / "helm/webhookd"
POLICIES = Path(__file__).parent / "policies"
CONFIGURATIONS = ["validatingwebhookconfiguration/webhookd", "mutatingwebhookconfiguration/webhookd"]


def marked(kind, marker):
    return pod(labels={"forbid": marker}) if kind == "Pod" else simple(kind, labels={"forbid": marker})


GOOD = [simple("ConfigMap"), pod(), simple("Secret")]
FORBIDDEN = [
    marked(*each)
    for each in (("Secret", "secrets"), ("Pod", "everything"), ("ConfigMap", "renamed"), ("ConfigMap", "rescoped"))
]


@dataclass
class Row:
    expect: str  # zero, measured, or failures
    writes: int = 0
    seconds: float = 0
    longest_good_seconds: float = 0
    failed: list = field(default_factory=list)
    admitted: list = field(default_factory=list)
    spans: list = field(default_factory=list)

    @property
    def as_expected(self):
        if any(self.admitted):
            return False
        return {"zero": not any(self.failed), "measured": True, "failures": any(self.failed)}[self.expect]


def run(*command, check=True, text=None, env=None):
    done = subprocess.run(
        [*map(str, command)], capture_output=True, text=True, timeout=600, input=text, env=env, check=False
    )
    assert not check or done.returncode == 0, f"{shlex.join(map(str, command))}\n{done.stdout}{done.stderr}"
    return done


class AnyOf:
    """Sends each write to one of several API servers."""

    def __init__(self, apis):
        self._apis = apis
        self._random = random.Random(0)

    def dry_run(self, *arguments):
        return self._random.choice(self._apis).dry_run(*arguments)


def image_flag(image):
    repository, _, tag = image.rpartition(":")
    return f"--set-string=image.repository={repository},image.tag={tag}"


class Lab:
    def __init__(self, image):
        self.image = image
        self.rows = {}
        self.notes = []
        self._title_prefix = ""
        self.reconnect()

    def reconnect(self):
        self.api = Api()
        second = os.environ.get("E2E_SECOND_CONTEXT")
        self.apis = [self.api, Api(context=second)] if second else [self.api]

    def kubectl(self, *arguments, **options):
        return run(tool("kubectl"), "-n", NAMESPACE, *arguments, **options).stdout

    def webhookd(self, *arguments, **options):
        return run(sys.executable, "-m", "webhookd", *arguments, **options)

    def helm(self, *arguments, version=4, **options):
        return run(tool(f"helm{version}"), "-n", NAMESPACE, *arguments, **options)

    @property
    def released_image(self):
        return os.environ["E2E_RELEASED_IMAGE"]

    @property
    def released_commit(self):
        return os.environ.get("E2E_RELEASED_COMMIT", FIRST)

    def values(self, policies="first", image=None):
        """The flags that give Helm the image and the policies."""
        files = {"common": "common", "version": policies}
        sources = [f"--set-file=policies.{name}\\.py={POLICIES / source}.py" for name, source in files.items()]
        return [image_flag(image or self.image), "--set=tls.settleTime=10s", *sources]

    def deploy(self, *flags, policies="first", chart=CHART, image=None, **options):
        command = ["upgrade", "--install", "webhookd", chart, "--create-namespace"]
        return self.helm(*command, *self.values(policies, image), *flags, **options)

    def hook(self, variable, *arguments):
        """Run a command from the environment, for what kubectl cannot do."""
        run(*shlex.split(os.environ[variable]), *arguments)

    def has(self, what, *variables):
        if missing := [variable for variable in variables if not os.environ.get(variable)]:
            self.note(f"SKIPPED {what}: set {' and '.join(missing)}")
        return not missing

    def note(self, text):
        self.notes.append(text)
        print(text, file=sys.stderr, flush=True)

    def pods(self, component="server"):
        selector = f"?labelSelector=app.kubernetes.io/component%3D{component}"
        return self.api.must("GET", path_of("Pod", "", NAMESPACE) + selector)["items"]

    def pod_names(self):
        return sorted(each["metadata"]["name"] for each in self.pods())

    def leader(self):
        return eventually(lambda: self.api.get("Lease", "webhookd", NAMESPACE)["spec"]["holderIdentity"]).split("_")[0]

    def busiest(self, writer):
        def reviews(name):
            page = self.api.must("GET", path_of("Pod", f"{name}:8080", NAMESPACE) + "/proxy/metrics")["message"]
            return sum(map(float, re.findall(r"^webhookd_reviews_total\S* (\S+)$", page, re.MULTILINE)))

        before = {name: reviews(name) for name in self.pod_names()}
        writer.more(200)
        return max(before, key=lambda name: reviews(name) - before[name])

    def settle(self):
        self.webhookd("wait")

    def refuses(self, obj):
        return all(api.dry_run(obj, WORKLOADS).status == 403 for api in self.apis)

    def reset(self):
        self.helm("uninstall", "webhookd", "--ignore-not-found", "--no-hooks", check=False)
        self.kubectl("delete", *CONFIGURATIONS, "--ignore-not-found")
        self.kubectl(
            "delete", "clusterrole,clusterrolebinding,priorityclass", "-l", "app.kubernetes.io/instance=webhookd"
        )
        self.kubectl("delete", "namespace", NAMESPACE, "--ignore-not-found")
        if not self.api.get("Namespace", WORKLOADS):
            self.api.create(simple("Namespace", WORKLOADS, {"e2e": "workloads"}))
        eventually(lambda: self.api.get("ServiceAccount", "default", WORKLOADS))

    def assert_nothing_left(self):
        kinds = "all,lease,secret,role,rolebinding,pdb"
        eventually(lambda: not self.kubectl("get", kinds, "-o", "name"), 90, "an empty namespace", every=1)
        kinds = (
            "validatingwebhookconfiguration,mutatingwebhookconfiguration,clusterrole,clusterrolebinding,priorityclass"
        )
        assert not self.kubectl("get", kinds, "-l", "app.kubernetes.io/instance=webhookd", "-o", "name")

    @contextmanager
    def titled(self, prefix):
        """Tells the rows of a scenario apart from those of the same events in another."""
        self._title_prefix = prefix
        try:
            yield
        finally:
            self._title_prefix = ""

    @contextmanager
    def writing(self, title, expect="zero", armed=True, good=GOOD, forbidden=FORBIDDEN, any_refusal=False):
        with Writer(
            AnyOf(self.apis),
            WORKLOADS,
            good,
            forbidden,
            50,
            bursts=not any_refusal,
            armed=armed,
            any_refusal=any_refusal,
        ) as writer:
            writer.more(100)
            yield writer
            writer.more(150)
        title = self._title_prefix + title
        row = self.rows.setdefault(title, Row(expect))
        row.writes += writer.writes
        row.seconds += writer.seconds
        row.longest_good_seconds = max(row.longest_good_seconds, writer.longest_good_seconds)
        row.failed.append(len(writer.failed))
        row.admitted.append(len(writer.admitted))
        row.spans.append(max(writer.failed_at) - min(writer.failed_at) if writer.failed else 0)
        counts = f"{writer.writes} writes, {len(writer.failed)} failed, {len(writer.admitted)} admitted"
        print(
            time.strftime("%X"),
            f"{title}: {counts}",
            *writer.failed[:1],
            *writer.admitted[:1],
            file=sys.stderr,
            flush=True,
        )
