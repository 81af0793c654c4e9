"""What a person at the command line sees of the connection."""

import asyncio
import os
import pty
import sys

import pytest

from fakes.cluster.install import MANIFESTS
from reconciler.cli import main
from reconciler.kube.credentials import Credentials
from tests.connecting.home import SECRET
from tests.e2e.policy_hold.builders import FINALIZER, finalizers_are, policy

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("command", main.commands)
async def test_every_command_takes_the_flags_and_names_its_cluster(home, command):
    home.env["KUBECONFIG"] = home.config("prod")
    path = home.config(current_context="", user={"token": SECRET, "as": "viewer", "As": "x"})
    more = ["-f", MANIFESTS / "examples" / "policy-hold.yaml"] if command == "plan" else []
    flags = [f"--kubeconfig={path}", "--context=staging"]
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "reconciler", flags[0], command, flags[1], *more),
        env=home.env,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        lines = [(await process.stderr.readline()).decode()]
        while lines[-1] and "401" not in lines[-1]:
            lines.append((await process.stderr.readline()).decode())
    finally:
        if command == "run":
            process.kill()
        await process.communicate()
    assert f"{home.staging.url} (context staging, as viewer)" in lines[0]
    assert "the unknown field 'As' of user 'staging'" in lines[1]
    assert SECRET not in "".join(lines)


async def test_release_writes_only_where_and_as_whom_kubectl_would(home, kube, namespace):
    await kube.create(policy("web", namespace, finalizers=[FINALIZER]))
    release = ("release", "--feature=policy-hold")
    home.env["KUBECONFIG"] = f"{home.config()}:{home.config('prod')}"
    assert (await home.reconciler(*release)).returncode == 0
    home.config("prod", user={"token": home.prod.token, "as": "nobody"})
    assert 'User "nobody" cannot' in (await home.reconciler(*release, "--context=prod")).stderr
    await finalizers_are(kube, "web", namespace, FINALIZER)
    home.config("prod")
    assert (await home.reconciler(*release, "--context=prod")).returncode == 0
    await finalizers_are(kube, "web", namespace)


async def test_a_plugin_can_ask_at_the_terminal_while_the_output_is_piped(home):
    user = home.plugin(interactiveMode="Always")
    home.write(
        "configs/bin/fake-plugin", '#!/bin/sh\necho "Which file?" >&2\nread file\ncat "$file"\n'
    )
    keyboard, terminal = pty.openpty()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "reconciler", "status", "--kubeconfig", home.config(user=user)),
        env=home.env,
        stdin=terminal,
        stderr=terminal,
        stdout=asyncio.subprocess.PIPE,
    )
    os.close(terminal)
    try:
        assert b"Which file?" in await asyncio.to_thread(os.read, keyboard, 1000)
        os.write(keyboard, f"{home.folder}/answer.json\n".encode())
        await process.communicate()
    finally:
        os.close(keyboard)
    assert process.returncode == 0


async def test_in_a_pod_the_contexts_namespace_is_for_objects_and_the_pods_for_the_lease(home):
    home.write("account/namespace", "runners\n")
    env = {
        "KUBECONFIG": home.config(context={"namespace": "shop"}),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
    }
    credentials = await Credentials.load(env, home.folder / "account")
    assert (credentials.context_namespace, credentials.namespace) == ("shop", "runners")
