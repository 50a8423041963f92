"""The commands reach the same cluster as kubectl, as the same user."""

import asyncio
import json
import subprocess
import sys

import pytest
import yaml

from tests.support.api import path_of, simple
from tests.support.installation import KINDS, VALIDATING
from tests.support.process import environment, forked_webhookd, webhookd
from tests.support.tools import tool
from tests.support.waiting import free_port
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import connect
from webhookd.cluster.credentials import Credentials
from webhookd.cluster.references import Ref, ref
from webhookd.errors import WebhookdError

WHO_AM_I = Ref("authentication.k8s.io", "v1", "selfsubjectreviews")


def kubeconfig_of(plane, name="test", **user):
    config = json.loads(plane.kubeconfig.read_text().replace('"test"', f'"{name}"'))
    config["users"][0]["user"] = user or config["users"][0]["user"]
    return config


def token_of(plane):
    return kubeconfig_of(plane)["users"][0]["user"]["token"]


def save(path, config):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(config))
    return path


def kubectl(*arguments, cwd=None, **variables):
    command = [tool("kubectl"), "--cache-dir=", *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment(**variables), check=False)


def add_installation(plane, name, namespace="policies"):
    for kind in KINDS:
        plane.api.create(simple(kind, name, {"webhookd/namespace": namespace}))


def test_the_commands_choose_the_cluster_and_the_installation_that_a_person_means(plane, other, tmp_path):
    name = plane.new_namespace()
    for cluster in (plane, other):
        add_installation(cluster, name)
    first, second = kubeconfig_of(plane, "first"), kubeconfig_of(other, "second")
    files = {
        "first": first,
        "second": second,
        "same-names": kubeconfig_of(other, "first"),
        "no-current": {**first, "current-context": ""},
        "only-current": {"apiVersion": "v1", "kind": "Config", "current-context": "second"},
    }
    for file, config in files.items():
        save(tmp_path / file, config)
    (tmp_path / "empty").touch()
    reached = set()
    for listed, *flags in (
        ["second:first"],
        ["first:same-names"],
        ["no-current:second"],
        ["absent::empty:only-current:first:second"],
        ["first:second", "--context=second"],
        ["first", "--kubeconfig=second"],
    ):
        options = {"cwd": tmp_path, "KUBECONFIG": listed}
        assert forked_webhookd("pause", f"--name={name}", *flags, **options).returncode == 0
        assert "paused" in kubectl("get", VALIDATING, name, "-o=json", *flags, **options).stdout, listed
        context = kubectl("config", "view", "--minify", "-o=json", *flags, **options)
        chosen = json.loads(context.stdout)
        reached.add(server := chosen["clusters"][0]["cluster"]["server"])
        resumed = forked_webhookd("resume", f"--name={name}", *flags, **options).stdout
        assert resumed.startswith(f"using the context {chosen['current-context']} ({server})\n{name} enforces again")
    assert len(reached) == 2
    for kind in KINDS:
        plane.api.delete(kind, name)
    stays_with_its_server_after_a_401(plane, other, tmp_path)
    finds_the_installation_without_a_name(other, name)


def stays_with_its_server_after_a_401(plane, other, tmp_path):
    stale, second = kubeconfig_of(plane, "first", token="stale"), kubeconfig_of(other, "second")
    both = {**stale, **{key: stale[key] + second[key] for key in ("clusters", "users", "contexts")}}
    path, namespace = save(tmp_path / "both", both), ref("Namespace", plane.new_namespace())

    async def ask():
        async with connect(Credentials(str(path))) as client:
            save(path, {**both, "current-context": "second"})
            with pytest.raises(ApiError, match="does not accept our credentials"):
                await client.get(namespace)
            both["users"][0]["user"]["token"] = token_of(plane)
            save(path, {**both, "current-context": "second"})
            return await client.get(namespace)

    assert asyncio.run(ask())


def finds_the_installation_without_a_name(cluster, only):
    def pause(*flags):
        done = forked_webhookd("pause", *flags, KUBECONFIG=str(cluster.kubeconfig))
        return (done.stdout + done.stderr).splitlines()[-1]

    assert pause().startswith(f"{only} is paused")
    add_installation(cluster, "second", "team")
    assert (
        pause()
        == f"error: there are several installations; choose one with --name: second (in team), {only} (in policies)"
    )
    add_installation(cluster, "webhookd")
    assert pause().startswith("webhookd is paused")
    assert pause("-n", "team").startswith("second is paused")
    assert pause("-n", "typo").startswith("error: there is no installation in the namespace typo")


def test_impersonation_gives_the_user_that_kubectl_has(plane, tmp_path):
    fields = {"as": "ada", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"example.com/scope": ["x", "y"]}}
    path = save(tmp_path / "config", kubeconfig_of(plane, token=token_of(plane), **fields))

    async def ask():
        async with connect(Credentials(str(path))) as client:
            return await client.request("POST", WHO_AM_I, body={})

    theirs = json.loads(kubectl("auth", "whoami", "-o=json", KUBECONFIG=str(path)).stdout)
    assert asyncio.run(ask())["status"] == theirs["status"]
    assert theirs["status"]["userInfo"]["username"] == "ada"


def test_an_exec_plugin_is_found_from_its_file_and_its_prompt_is_shown(plane, tmp_path):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "bin/login", "interactiveMode": "Never"}
    plugin |= {"env": [{"name": "TOKEN", "value": token_of(plane)}], "provideClusterInfo": True}
    path = save(tmp_path / "kube/config", kubeconfig_of(plane, exec=plugin))
    program = save(tmp_path / "kube/bin/login", {})
    program.chmod(0o755)
    program.write_text(f"""#!{sys.executable}
import json, os, sys
asked = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
print("logging in to", asked["spec"]["cluster"]["server"], file=sys.stderr)
print(json.dumps(asked | {{"status": {{"token": os.environ["TOKEN"]}}}}))
""")
    theirs = kubectl("get", f"--raw={path_of('Namespace')}", KUBECONFIG=str(path))
    ours = webhookd("status", "--name=absent", KUBECONFIG=str(path))
    assert theirs.returncode == 0
    assert ours.stderr == f"{theirs.stderr}error: there is no installation named absent; check --name and --context\n"
    program.write_text("#!/bin/sh\necho session expired >&2; exit 3")
    assert "session expired\nerror: the kubeconfig's exec plugin" in webhookd("status", KUBECONFIG=str(path)).stderr


def test_netrc_is_not_read_and_loopback_needs_no_proxy(plane, tmp_path):
    (tmp_path / ".netrc").write_text("default login ada password secret\n")
    variables = {
        "HOME": str(tmp_path),
        "HTTPS_PROXY": f"http://127.0.0.1:{free_port()}",
        "KUBECONFIG": str(plane.kubeconfig),
    }
    assert kubectl("get", "--raw=/version", **variables).returncode == 0
    assert "there is no installation named absent" in webhookd("status", "--name=absent", **variables).stderr


def test_files_that_kubectl_reads_are_read_and_bad_ones_show_no_secret(plane, tmp_path):
    def user_in(text):
        async def ask():
            async with connect(Credentials(str(tmp_path / "a:b"))) as client:
                return (await client.request("POST", WHO_AM_I, body={}))["status"]["userInfo"]["username"]

        (tmp_path / "a:b").write_text(text)
        return asyncio.run(ask())

    (tmp_path / "empty").touch()
    config = kubeconfig_of(plane, "NAME", token=token_of(plane), tokenFile="empty")
    as_yaml = yaml.safe_dump(config).replace("NAME", "2024-01-01")
    for text in (json.dumps(config, indent="\t"), f"\ufeff{as_yaml}---\n".replace("\n", "\r\n")):
        assert user_in(text) == "admin"
    for text in (
        as_yaml.replace("https://", "https://ada:hidden@"),
        json.dumps(kubeconfig_of(plane, token="a\nhidden")),
    ):
        with pytest.raises(WebhookdError) as raised:
            user_in(text)
        assert "hidden" not in str(raised.value)


PLUGIN = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never"}


@pytest.mark.parametrize(
    ("cluster", "user", "words"),
    [
        ({"server": ""}, {}, "has no server for the context 'test'"),
        ({"server": "https://[a"}, {}, "a server that is not a URL"),
        ({"proxy-url": "socks5://127.0.0.1:1"}, {}, "only an http:// or https:// proxy"),
        ({"proxy-url": f"http://127.0.0.1:{free_port()}"}, {}, "cannot be reached through the proxy"),
        ({"certificate-authority": ""}, {}, "a certificate that the kubeconfig does not trust"),
        ({"certificate-authority": "config"}, {}, "the certificates in the kubeconfig cannot be used"),
        ({"certificate-authority": "absent"}, {}, "the context test cannot be used"),
        ({}, {"client-certificate": "config", "client-key": "config"}, "the certificates in the kubeconfig"),
        ({}, {"as": ["ada"]}, "`as` fields must hold plain text"),
        ({}, {"exec": {"args": []}}, "`exec` cannot be used"),
        ({}, {"exec": PLUGIN | {"command": "./absent", "installHint": "Ask us"}}, "cannot be run: .* Ask us"),
        ({}, {"exec": PLUGIN | {"command": "echo", "args": ["hidden"]}}, "did not print an ExecCredential"),
    ],
)
def test_a_kubeconfig_that_cannot_work_is_named_with_the_fix(plane, tmp_path, cluster, user, words):
    config = kubeconfig_of(plane, **user)
    config["clusters"][0]["cluster"] |= cluster

    async def ask():
        async with connect(Credentials(str(save(tmp_path / "config", config)))) as client:
            await client.get(ref("Namespace", "default"))

    with pytest.raises(WebhookdError, match=words) as raised:
        asyncio.run(ask())
    assert not {"hidden", token_of(plane)} & {*str(raised.value).split()}
