import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.process import webhookd
from webhookd.cluster import exec_plugin
from webhookd.cluster.credentials import Credentials, Login
from webhookd.errors import LoadError, WebhookdError
from webhookd.replica.clusters_file import read_clusters
from webhookd.replica.settings import Target

GOOD = """\
clusters:
  - name: eu
    kubeconfig: config
    url: https://eu.test/
    port: 9443
    sources: [eu, shop.policies, base.yaml]
  - name: us
    kubeconfig: ./config
    context: us
    url: https://us.test
    port: "9444"
    sources: us.py
"""


@pytest.fixture
def read(tmp_path):
    names = ("eu", "us")
    kubeconfig = {
        "current-context": "eu",
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.api.test"}} for name in names],
        "contexts": [{"name": name, "context": {"cluster": name}} for name in names],
    }
    (tmp_path / "config").write_text(json.dumps(kubeconfig))
    (tmp_path / "eu").mkdir()

    def read(text):
        (tmp_path / "clusters.yaml").write_text(text)
        return read_clusters(tmp_path / "clusters.yaml", 8080)

    return read


def test_paths_start_at_the_file_however_it_was_saved(read, tmp_path):
    config = str(tmp_path / "config")
    assert read(f"\ufeff# ours\n---\n{GOOD}---\n".replace("\n", "\r\n")) == [
        Target(
            [f"{tmp_path}/eu", "shop.policies", f"{tmp_path}/base.yaml"], 9443, "https://eu.test", config, None, "eu"
        ),
        Target([f"{tmp_path}/us.py"], 9444, "https://us.test", config, "us", "us"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (GOOD, "", "lists no cluster"),
        (GOOD, "- eu", ":1: expected a mapping"),
        (GOOD, "clusters: [eu]", ":1: clusters: expected a list"),
        ("clusters:", "cluster:", ":1: unknown key 'cluster'; did you mean 'clusters'"),
        ("name: us", "name: eu", ":7: name: eu is also that of the cluster eu"),
        ("name: us", "name: US/1", ":7: name: 'US/1' is not a DNS label"),
        ("./config", "missing", ":8: kubeconfig: .*missing"),
        ("context: us", "context: uss", "no context 'uss'; did you mean 'us'"),
        ("context: us", "context:", ":8: kubeconfig: https://eu.api.test is also that of the cluster eu"),
        ("https://us.test", "https://eu.test", ":10: url: https://eu.test is also"),
        ("https://us.test", "us.test", ":10: url: write it as https://HOST:PORT"),
        ('"9444"', "9443", ":11: port: 9443 is also that of the cluster eu"),
        ('"9444"', "8080", ":11: port: 8080 is also that of --probe-port"),
        ('"9444"', "65536", ":11: port: give a number"),
        ('    port: "9444"\n', "", ":7: add `port:`"),
        ("us.py", "[]", ":12: add `sources:`"),
        ("us.py", '[""]', ":12: sources: one is empty"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, old, new, words):
    with pytest.raises(LoadError, match=words):
        read(GOOD.replace(old, new))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--clusters=a", "policies"], "in that file, not as flags"),
        (["--clusters=a", "--kubeconfig=a"], "in that file, not as flags"),
        (["--clusters=a", "--tls-dir=a"], "one key into every cluster"),
        (["--context=a"], "--context goes with --kubeconfig"),
    ],
)
def test_flags_that_would_be_ignored_are_refused(flags, words):
    done = webhookd("serve", *flags)
    assert (done.returncode, words in done.stderr) == (2, True)


def test_a_credential_plugin_that_hangs_is_ended_and_leaves_the_shared_threads_free(tmp_path, monkeypatch):
    monkeypatch.setattr(exec_plugin, "TIMEOUT_SECONDS", 1)
    user = {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sleep", "args": ["60"]}}
    kubeconfig = {
        "clusters": [{"name": "a", "cluster": {"server": "https://a.test"}}],
        "users": [{"name": "a", "user": user}],
    }
    (tmp_path / "config").write_text(
        json.dumps(kubeconfig | {"contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}]})
    )

    async def run():
        (shared := ThreadPoolExecutor()).shutdown()
        asyncio.get_running_loop().set_default_executor(shared)
        await Login(Credentials(str(tmp_path / "config"), "a")).load()

    with pytest.raises(WebhookdError, match="did not end within 1 s"):
        asyncio.run(run())
