"""The rules are from kubectl's source: no release that has them can be installed for the tests."""

import pytest

from reconciler.kube import exec_plugin
from reconciler.kube.kubeconfig import Cluster, Exec, Unusable

V1 = "client.authentication.k8s.io/v1"
HEAD = "apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\n"
LIST = HEAD + "credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist:\n"
DENY = HEAD + "credentialPluginPolicy: DenyAll\n"


@pytest.mark.parametrize(
    ("kuberc", "variable", "runs"),
    [
        (None, "", True),
        ("", "", True),
        (HEAD + "aliases: []\n", "", True),
        (HEAD + "credentialPluginPolicy: AllowAll\n", "", True),
        (DENY, "", False),
        ("\ufeff" + DENY.replace("\n", "\r\n"), "", False),
        ("---\n" + DENY, "", False),
        (DENY, "off", True),
        (None, "missing", False),
        (HEAD + "credentialPluginPolicy: denyall\n", "", False),
        (HEAD + "credentialPluginPolicy: [", "", False),
        (LIST, "", False),
        (LIST + "- name: login\n", "", True),
        (LIST + "- command: other\n- command: BIN/login\n", "", True),
        (LIST + "- command: /elsewhere/login\n", "", False),
        (HEAD + "credentialPluginAllowlist: [{name: other}]\n", "", False),
    ],
)
async def test_a_plugin_runs_only_if_kuberc_allows_it(tmp_path, kuberc, variable, runs):
    ran, plugin = tmp_path / "ran", tmp_path / "login"
    answer = f'{{"apiVersion": "{V1}", "status": {{"token": "t"}}}}'
    plugin.write_text(f"#!/bin/sh\n: > '{ran}'\necho '{answer}'\n")
    plugin.chmod(0o755)
    if kuberc is not None:
        (tmp_path / ".kube").mkdir()
        (tmp_path / ".kube" / "kuberc").write_text(kuberc.replace("BIN", str(tmp_path)), "utf-8")
    env = {"HOME": str(tmp_path), "PATH": str(tmp_path), "KUBERC": variable}
    spec = Exec(api_version=V1, command="login", interactive_mode="Never")
    running = exec_plugin.run(spec, Cluster(server="https://127.0.0.1"), env)
    if runs:
        assert (await running).token == "t"
    else:
        with pytest.raises(Unusable, match=variable or "kuberc"):
            await running
    assert ran.exists() == runs
