"""Replicas as plain processes behind one URL, with the chart's own configurations and RBAC and nothing more."""

import functools
import secrets
import subprocess
import textwrap
import threading
from contextlib import contextmanager

import yaml

from tests.support.api import path_of, pod, simple
from tests.support.process import Server, forked_webhookd, webhookd
from tests.support.relay import Relay
from tests.support.scale import scaled
from tests.support.tools import ROOT, tool
from tests.support.waiting import eventually
from tests.support.writer import Writer
from webhookd.pki.certificates import parse_bundle
from webhookd.pki.keyring import decode_base64, read_keyring

KINDS = VALIDATING, MUTATING = "ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"
CHART = ROOT / "helm/webhookd"
TEAM = ROOT / "examples/policies/team.py"
REPLICAS = scaled(2, 3)
GOOD, FORBIDDEN = pod(labels={"team": "shop", "tier": "batch"}), pod()


@functools.cache
def render(*flags, helm="helm4", release="webhookd", namespace="webhookd", chart=CHART):
    command = [tool(helm), "template", release, str(chart), "-n", namespace, *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ValueError(done.stderr)
    return done.stdout


class Replica(Server):
    link: Relay
    in_service = False

    @property
    def answers_reviews(self):
        return not {"--role=leader", "--no-webhooks"} & {*self.process.args}

    def until_ready(self):
        """As in a rollout, it counts once the Service has it."""
        super().until_ready()
        eventually(lambda: self.in_service or not self.answers_reviews)
        return self


class Installation:
    def __init__(self, plane, folder, *values, name=None, forked=False):
        self._forked = forked
        self.plane, self.api, self.folder = plane, plane.api, folder
        self.name = self.namespace = name or f"webhookd-{secrets.token_hex(3)}"
        self.replicas = []
        self.workloads = plane.new_namespace()
        self.api.create(simple("Namespace", self.namespace))
        chart = render(
            "--no-hooks", "--set=offCluster.enabled=true", *values, release="webhookd-x", namespace="webhookd-x"
        )
        self._objects = list(filter(None, yaml.safe_load_all(chart.replace("webhookd-x", self.name))))
        for obj in self._objects:
            self.api.create(obj, obj["metadata"].get("namespace", ""))
        self.token_file = folder / f"{self.name}.token"
        self.issue_token()
        self.service = Relay(lambda: [each.port for each in self.replicas if each.in_service])
        self.url = f"https://127.0.0.1:{self.service.port}"
        self._closed = threading.Event()

    def close(self):
        self._closed.set()
        for obj in self._objects:
            self.api.call("DELETE", path_of(obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace", "")))
        for replica in self.replicas:
            replica.kill()
            replica.link.close()
            print(
                f"--- replica {replica.port}",
                *[line for line in replica.log.splitlines() if '"denied"' not in line][-25:],
                sep="\n",
            )
        self.service.close()

    def issue_token(self, account=None, **spec):
        path = path_of("ServiceAccount", account or self.name, self.namespace) + "/token"
        self.token_file.write_text(self.api.must("POST", path, {"spec": spec})["status"]["token"])

    def source(self, text, suffix=".py"):
        path = self.folder / f"source_{secrets.token_hex(3)}{suffix}"
        path.write_text(textwrap.dedent(text))
        return path

    def spawn(self, *arguments, fresh=False, held=False, **variables):
        link = Relay(lambda: [self.plane.port])
        if held:
            link.hold()
        kubeconfig = self.plane.write_kubeconfig(
            self.folder / f"kubeconfig-{link.port}", {"tokenFile": str(self.token_file)}, link.port
        )
        flags = [
            f"--name={self.name}",
            f"--namespace={self.namespace}",
            f"--kubeconfig={kubeconfig}",
            f"--url={self.url}",
        ]
        replica = Replica(
            self.folder, *flags, "--drain-time=2s", *arguments, fresh=fresh, forked=self._forked, **variables
        )
        replica.link = link
        self.replicas.append(replica)
        threading.Thread(target=self._follow_readiness, args=[replica], daemon=True).start()
        return replica

    def _follow_readiness(self, replica):
        while replica.alive and not self._closed.wait(0.3 if replica.in_service else 0.1):
            replica.in_service = replica.ready and replica.answers_reviews
        replica.in_service = False

    def start(self, *arguments, count=REPLICAS, **options):
        started = [self.spawn(*arguments, **options) for _ in range(count)]
        for replica in started:
            replica.until_ready()
        self.until_enforcing(started[0].status["fingerprint"])
        return started

    @property
    def live(self):
        return [replica for replica in self.replicas if replica.alive]

    def leader(self, among=None):
        return eventually(
            lambda: next((each for each in among or self.live if each.status["leader"]), None), 60, "a leader"
        )

    def stop(self, replica):
        replica.process.terminate()
        assert replica.process.wait(40) == 0

    def replace(self, replica, *arguments, **options):
        successor = self.spawn(*arguments, **options).until_ready()
        self.stop(replica)
        return successor

    @contextmanager
    def out_of_service(self, replica):
        """Calls in flight on a replica that dies do fail. Tests of what else its death breaks first move them away."""
        self.replicas.remove(replica)
        eventually(lambda: replica.metric("webhookd_reviews_in_flight") == 0)
        self.probe_each()
        try:
            yield
        finally:
            replica.in_service = False
            self.replicas.append(replica)

    def probe_each(self):
        for _ in range(3):
            self.api.dry_run(GOOD, self.workloads)

    def configuration(self, kind=VALIDATING):
        return self.api.get(kind, self.name)

    def annotation(self, key, kind=VALIDATING):
        return self.configuration(kind)["metadata"].get("annotations", {}).get(f"webhookd/{key}")

    def entries(self, kind=VALIDATING):
        return [each for each in self.configuration(kind).get("webhooks", []) if each["name"].startswith("policies-")]

    def until_enforcing(self, fingerprint=None):
        def enforcing():
            return all(
                self.annotation("state", kind) == "enforcing"
                and fingerprint in (None, self.annotation("fingerprint", kind))
                for kind in KINDS
            )

        eventually(enforcing, 120, "enforcing")
        # The API server acknowledges no configuration. A round trip of the canary shows that it has caught up.
        self.probe_each()

    @property
    def bundle(self):
        return decode_base64(self.configuration()["webhooks"][0]["clientConfig"].get("caBundle"))

    @property
    def trusted(self):
        return {each.fingerprint for each in parse_bundle(self.bundle)}

    @property
    def secret(self):
        return self.api.get("Secret", f"{self.name}-tls", self.namespace)

    @property
    def keyring(self):
        return read_keyring(self.secret)

    def patch_secret(self, patch):
        self.api.patch("Secret", f"{self.name}-tls", self.namespace, patch)

    def ask_for_rotation(self):
        old = self.keyring.signer.fingerprint
        self.patch_secret({"metadata": {"annotations": {"webhookd/rotate": old}}})
        return old

    def until_served(self, other_than, replicas=None):
        def moved():
            issuers = {(each.status["leaf"] or {}).get("issuer") for each in replicas or self.live}
            return len(issuers) == 1 and issuers.isdisjoint({None, other_than}) and issuers.pop()

        return eventually(moved, 90, "every replica under a new CA", every=0.1)

    def command(self, *arguments, ask=()):
        replicas = [f"--replica=http://127.0.0.1:{each.probe_port}" for each in ask]
        run = forked_webhookd if self._forked else webhookd
        return run(*arguments, f"--name={self.name}", f"--kubeconfig={self.plane.kubeconfig}", *replicas)

    def write(self, obj):
        return self.api.dry_run(obj, self.workloads)

    @contextmanager
    def writing(self, good=(GOOD,), forbidden=(FORBIDDEN,), clean=True):
        eventually(lambda: all(self.write(each).status == 403 for each in forbidden))
        with Writer(self.api, self.workloads, good, forbidden, rate=scaled(8, 20)) as writer:
            writer.more(4)
            yield writer
            writer.more(scaled(4, 10))
        if clean:
            writer.assert_clean()
