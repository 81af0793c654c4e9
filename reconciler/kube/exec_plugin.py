"""Running a kubeconfig's credential plugin, as client-go does."""

import asyncio
import base64
import math
import os
import shutil
import time
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

import msgspec

from reconciler.kube import kuberc
from reconciler.kube.kubeconfig import Cluster, Exec, Unusable
from reconciler.kube.objects import JSON, View

_GROUP = "client.authentication.k8s.io"
_V1, _V1BETA1 = f"{_GROUP}/v1", f"{_GROUP}/v1beta1"
_UNATTENDED_SECONDS = 30


class Issued(View, frozen=True):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None

    def __repr__(self) -> str:
        return "<Issued>"

    @property
    def seconds_left(self) -> float:
        expiry = self.expiration_timestamp
        return expiry.timestamp() - time.time() if expiry else math.inf


class _Answer(View, frozen=True):
    api_version: str
    status: Issued


async def run(plugin: Exec, cluster: Cluster, env: Mapping[str, str]) -> Issued:
    """Run a credential plugin. Errors omit its arguments, environment and output, as secret."""
    if plugin.api_version not in (_V1, _V1BETA1):
        raise Unusable(f"exec.apiVersion must be {_V1} or {_V1BETA1}")
    interactive = _interactive(plugin)
    title = f"exec.command {plugin.command!r}"
    if not (program := shutil.which(plugin.command, path=env.get("PATH"))):
        raise Unusable(f"{title} is not an executable file. {plugin.install_hint}".strip())
    kuberc.require_allowed(program, title, env)

    spec: JSON = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    process = await asyncio.create_subprocess_exec(
        program,
        *plugin.args,
        env={
            **env,
            **{variable.name: variable.value for variable in plugin.env},
            "KUBERNETES_EXEC_INFO": msgspec.json.encode(request).decode(),
        },
        stdin=None if interactive else asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,  # Its standard error is ours, so that prompts are seen.
    )
    try:
        # A person may take minutes to sign in, and can press Ctrl-C.
        async with asyncio.timeout(None if interactive or os.isatty(2) else _UNATTENDED_SECONDS):
            output, _ = await process.communicate()
    except TimeoutError:
        raise Unusable(f"{title} did not finish in {_UNATTENDED_SECONDS} s") from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise Unusable(f"{title} exited with {process.returncode}")

    try:
        answer = msgspec.json.decode(output, type=_Answer)
    except ValueError as error:
        raise Unusable(f"{title} did not print an ExecCredential: {error}") from None
    issued = answer.status
    if answer.api_version != plugin.api_version:
        raise Unusable(f"{title} did not answer in its apiVersion, {plugin.api_version}")
    if bool(issued.client_certificate_data) != bool(issued.client_key_data):
        raise Unusable(f"{title} printed only one of clientCertificateData and clientKeyData")
    if not issued.token and not issued.client_certificate_data:
        raise Unusable(f"{title} printed neither a token nor a certificate")
    return issued


def _interactive(plugin: Exec) -> bool:
    default = "IfAvailable" if plugin.api_version == _V1BETA1 else ""
    mode = plugin.interactive_mode or default
    if mode not in ("Never", "IfAvailable", "Always"):
        raise Unusable("exec.interactiveMode must be Never, IfAvailable or Always")
    if mode == "Always" and not os.isatty(0):
        raise Unusable("exec.interactiveMode is Always, but standard input is not a terminal")
    return mode != "Never" and os.isatty(0)


def _cluster_info(cluster: Cluster) -> JSON:
    authority = base64.b64decode(cluster.certificate_authority_data)
    if cluster.certificate_authority:
        authority = Path(cluster.certificate_authority).read_bytes()
    optional = {
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((e.extension for e in cluster.extensions if e.name == f"{_GROUP}/exec"), None)
    return {"server": cluster.server, "config": config} | {k: v for k, v in optional.items() if v}
