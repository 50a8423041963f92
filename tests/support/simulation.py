"""Two leaders run the real step functions against objects in memory, while everything that can go wrong does.

Reads and writes are separate moves, so a leader may act on what it read long ago. A write lands only if its
object is unchanged, which is all that the design asks of the API server.
"""

import itertools
import random

from tests.support.reviews import engine_of
from webhookd import mutate, validate
from webhookd.background import Stopwatch
from webhookd.cluster.references import ref, secret_of
from webhookd.installation.names import Installation
from webhookd.leader.rotation import URGENT_SETTLE_SECONDS, Lifetimes
from webhookd.leader.steps import Goal, Observed, TermState, next_steps, publishing
from webhookd.pki.bundles import authorities_in, client_configs
from webhookd.pki.keyring import encode_base64, read_keyring
from webhookd.registration.webhooks import policy_webhooks

INSTALLATION = Installation()
SECRET, CRD = secret_of(INSTALLATION), ref("CustomResourceDefinition", "widgets.example.com")
LIFETIMES = Lifetimes(authority=9000, leaf=3000, settle=60)
FOREIGN = {"name": "theirs.example.com", "clientConfig": {"url": "https://theirs.example.com"}}


def goal_with(name):
    policies = validate("pods", name=name)(lambda request: None), mutate("pods", name="m")(lambda request: None)
    return Goal(
        INSTALLATION, policy_webhooks(engine_of(*policies).policy_set.entries, INSTALLATION, ()), name, LIFETIMES, [CRD]
    )


GOALS = [goal_with("old"), goal_with("new")]
OWN = list(GOALS[0].configurations.values())


def merged(obj, patch):
    if not isinstance(patch, dict):
        return patch
    result = dict(obj or {})
    result.update({key: merged(result.get(key), value) for key, value in patch.items()})
    return {key: value for key, value in result.items() if value is not None}


class History:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now, self.monotonic = 1.9e9, 0.0
        self.versions = itertools.count()
        self.objects = {}
        self.served = [None, None]  # one replica follows the Secret at once, the other now and then
        self.trusted_since = {}
        self.reached = set()
        self.writes = 0
        for each in OWN:
            self.store(each, {"kind": "Configuration", "webhooks": [FOREIGN]})
        conversion = {"webhook": {"clientConfig": INSTALLATION.client_config("/convert")}}
        self.store(CRD, {"kind": "CustomResourceDefinition", "spec": {"conversion": conversion}})
        self.leaders = [self.leader(goal) for goal in GOALS]

    def store(self, target, obj):
        self.objects[target] = merged(obj, {"metadata": {"resourceVersion": next(self.versions)}})

    def leader(self, goal):
        """Yields between any two requests."""
        stopwatch = Stopwatch()
        while True:
            targets = {}
            for each in (*OWN, CRD):
                targets |= {each: self.objects[each]} if each in self.objects else {}
                yield
            observed = Observed(self.now, targets, self.objects.get(SECRET))
            held = stopwatch.held_for(publishing(goal, observed), self.monotonic)
            proven = self.canary_passes() and self.random.random() < 0.7
            self.reached |= {goal.fingerprint} if proven else set()
            step = next(
                next_steps(goal, observed, TermState(held, None if proven else "not reached", None, "uid")), None
            )
            yield
            if step and self.objects.get(step.ref) is step.read:
                self.write(goal, step)
            yield step

    def bundles(self):
        ours = [
            (target, config)
            for target, obj in self.objects.items()
            if target != SECRET
            for config in client_configs(obj)
        ]
        return [
            (target, authorities_in(config))
            for target, config in ours
            if INSTALLATION.is_called_by(config) and "caBundle" in config
        ]

    def canary_passes(self):
        leaf = self.served[0]
        return leaf and any(target in OWN and leaf.issuers(bundle) for target, bundle in self.bundles())

    def write(self, goal, step):
        before = step.read
        assert before or step.ref == SECRET, "invariant 5: the leader created a configuration"
        self.store(step.ref, merged(before, step.patch))
        self.writes += 1
        if step.ref in OWN:
            entries = self.objects[step.ref].get("webhooks", ())
            had, has = (any(map(INSTALLATION.is_policy_entry, each)) for each in (before.get("webhooks", ()), entries))
            assert has or not had, "invariant 4: enforcement was taken away"
            assert had or not has or goal.fingerprint in self.reached, "invariant 4: enforced without proof"
            assert (FOREIGN in entries) == (FOREIGN in before.get("webhooks", ())), (
                "invariant 5: another's entry changed"
            )
        present = {(target, each) for target, bundle in self.bundles() for each in bundle}
        self.trusted_since = {key: self.trusted_since.get(key, self.monotonic) for key in present}
        self.follow_secret(0)
        self.check_trust()

    def follow_secret(self, replica):
        keyring = read_keyring(self.objects.get(SECRET))
        leaf, previous = keyring.usable_leaf(self.now, INSTALLATION.host), self.served[replica]
        if replica == 0 and leaf and previous and previous.certificate.is_valid_at(self.now) and leaf != previous:
            (issuer,) = leaf.issuers(keyring.authorities)
            if not previous.issuers([issuer]):
                waited = self.monotonic - self.trusted_since.get((CRD, issuer), self.monotonic)
                assert waited >= URGENT_SETTLE_SECONDS, "invariant 3: a CA was used before it had settled"
        self.served[replica] = leaf or previous

    def check_trust(self):
        for leaf in (each for each in self.served if each and each.certificate.is_valid_at(self.now)):
            assert all(leaf.issuers(bundle) for _, bundle in self.bundles()), (
                "invariant 3: a served leaf is not trusted"
            )

    def advance(self, seconds):
        self.now += seconds
        self.monotonic += seconds

    def disturb(self):
        choose, secret, index = self.random.choice, self.objects.get(SECRET), self.random.randrange(2)
        match choose(["crash", "wait", "wait", "jump", "rotate", "rotate", "lose", "junk", "wipe", "catch up"]):
            case "crash":
                self.leaders[index] = self.leader(choose(GOALS))
            case "wait":
                self.advance(choose([1, 6, 61, 61, 2100]))
            case "jump":
                self.now += choose([600, 2100, 6100])
            case "rotate" if secret and (signer := read_keyring(secret).signer):
                self.store(
                    SECRET, merged(secret, {"metadata": {"annotations": {"webhookd/rotate": signer.fingerprint}}})
                )
            case "lose":
                self.objects.pop(SECRET, None)
            case "junk" if secret:
                self.store(
                    SECRET, merged(secret, {"data": {choose(["ca.crt", "ca.key", "tls.key"]): encode_base64(b"junk")}})
                )
            case "wipe":  # one of the two: with both and the Secret gone, nothing could know the old CA
                self.store(OWN[0], {"kind": "Configuration"}) if index else self.objects.pop(OWN[0], None)
            case "catch up":
                self.follow_secret(1)

    def run(self):
        for _ in range(self.random.choice([0, 60, 60])):
            next(self.leaders[0])
        self.follow_secret(1)
        for _ in range(24):
            if self.random.random() < 0.6:
                self.disturb()
            index = self.random.randrange(2)
            for _ in range(self.random.choice([1, 2, 3, 5, 12, 25])):
                next(self.leaders[index])
        self.come_to_rest()

    def come_to_rest(self):
        """Invariant 6: left alone, one leader fixes everything and then stops writing."""
        leader, quiet = self.leader(GOALS[1]), 0
        for _ in range(100):
            before = self.writes
            for _ in range(5):
                next(leader)
            quiet = quiet + 1 if self.writes == before else 0
            self.advance(LIFETIMES.settle / 2 if quiet else 0)
            validating = self.objects[OWN[1]]["metadata"].get("annotations", {})
            if quiet > 3 and (validating.get("webhookd/state"), validating.get("webhookd/fingerprint")) == (
                "enforcing",
                "new",
            ):
                assert read_keyring(self.objects[SECRET]).usable_leaf(self.now, INSTALLATION.host)
                return
        raise AssertionError("invariant 6: the leader never came to rest")
