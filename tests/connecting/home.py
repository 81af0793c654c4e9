"""A home folder with kubeconfigs, and the same question put through kubectl and through us."""

import asyncio
import base64
import datetime
import json
import os
import subprocess
import sys
from typing import NamedTuple

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fakes.cluster.binaries import program
from fakes.cluster.install import MANIFESTS
from reconciler.kube.credentials import Credentials
from reconciler.kube.transport import Request, Transport
from reconciler.settings import Target

SECRET = "hunter2"
V1 = "client.authentication.k8s.io/v1"
_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
_REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}

# It answers with `answer.json`, and records each request that it gets.
_PLUGIN = """#!/bin/sh
echo $KUBERNETES_EXEC_INFO >> "$HOME/plugin.log"
cat "$HOME/${1:-${ANSWER:-answer.json}}"
"""


def b64(data):
    return base64.b64encode(data).decode()


class Pki:
    def __init__(self, folder):
        self.clients = trustme.CA()
        self.clients.cert_pem.write_to_path(folder / "clients.crt")
        self.old_ca = folder / "old-ca.crt"
        serving = folder / "old.pem"
        _write_without_key_identifiers(self.old_ca, serving)
        self.apiserver_flags = [
            f"--client-ca-file={folder / 'clients.crt'}",
            f"--tls-sni-cert-key={serving},{serving}:old.test",
        ]

    def issue(self, user):
        """A certificate and its key."""
        leaf = self.clients.issue_cert("client.test", common_name=user)
        return leaf.cert_chain_pems[0].bytes(), leaf.private_key_pem.bytes()


def _write_without_key_identifiers(ca_file, serving_file):
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    pem = serialization.Encoding.PEM
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer, subject = map(x509.Name.from_rfc4514_string, ("CN=old", "CN=server"))
    for file, name, own, extension in (
        (ca_file, issuer, ca_key, x509.BasicConstraints(True, None)),
        (serving_file, subject, key, x509.SubjectAlternativeName([x509.DNSName("old.test")])),
    ):
        builder = x509.CertificateBuilder(issuer, name, own.public_key(), 1, now - day, now + day)
        signed = builder.add_extension(extension, False).sign(ca_key, hashes.SHA256())
        file.write_bytes(signed.public_bytes(pem))
    plain = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    serving_file.write_bytes(serving_file.read_bytes() + key.private_bytes(pem, *plain))


class Reached(NamedTuple):
    server: str
    user: dict


class Home:
    def __init__(self, folder, staging, prod, pki):
        self.folder, self.staging, self.prod, self.pki = folder, staging, prod, pki
        self.env = {
            "PATH": os.defpath,
            "HOME": str(folder),
            "PYTHONPATH": str(MANIFESTS.parent),
            "RECONCILER_POLICY_HOLD": "true",
            "RECONCILER_HTTP_ADDRESS": "127.0.0.1:0",
        }

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return str(path)

    def document(self, name="staging", *, user=None, cluster=None, context=None, **top):
        """For the cluster of that name, as its admin."""
        plane = getattr(self, name)
        cluster = {"server": plane.url, "certificate-authority": str(plane.ca_file)} | (
            cluster or {}
        )
        context = {"cluster": name, "user": name} | (context or {})
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": plane.token} if user is None else user}],
            "contexts": [{"name": name, "context": context}],
        } | {key.replace("_", "-"): value for key, value in top.items()}

    def config(self, name="staging", **parts):
        return self.write(f"configs/{name}", self.document(name, **parts))

    def certificate(self, user="carol"):
        certificate, key = self.pki.issue(user)
        self.write("configs/tls.crt", certificate)
        self.write("configs/tls.key", key)
        return {"client-certificate": "tls.crt", "client-key": "tls.key"}

    def answer(self, file="answer.json", version=V1, **status):
        self.write(file, {"apiVersion": version, "kind": "ExecCredential", "status": status})

    def plugin(self, status=None, **fields):
        self.write("configs/bin/fake-plugin", _PLUGIN)
        (self.folder / "configs/bin/fake-plugin").chmod(0o755)
        version = fields.get("apiVersion", V1)
        self.answer(
            version=version, **({"token": self.staging.token} if status is None else status)
        )
        usual = {"apiVersion": V1, "command": "./bin/fake-plugin", "interactiveMode": "Never"}
        return {"exec": usual | fields}

    def plugin_requests(self):
        log = self.folder / "plugin.log"
        return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []

    async def _run(self, *command, stdin=""):
        return await asyncio.to_thread(
            subprocess.run,
            command,
            input=stdin,
            env=self.env,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=60,
        )

    async def kubectl(self, *arguments, stdin=""):
        return await self._run(program("kubectl"), *arguments, stdin=stdin)

    async def reconciler(self, *arguments):
        return await self._run(sys.executable, "-m", "reconciler", *arguments)

    async def by_kubectl(self, target):
        """None if it fails."""
        flags = [f"--{name}={value}" for name, value in target._asdict().items() if value]
        api = await self.kubectl(*flags, "get", "--raw=/api")
        if api.returncode:
            return None
        review = await self.kubectl(
            *flags, "create", f"--raw={_REVIEWS}", "-f-", stdin=json.dumps(_REVIEW)
        )
        return self._reached(api.stdout, review.stdout)

    async def transport(self, target=Target()):  # noqa: B008
        credentials = await Credentials.load(self.env, self.folder / "account", target=target)
        return Transport(credentials, connections=4, timeout=30)

    async def through(self, transport):
        api = await transport.send(Request("GET", "/api"))
        return self._reached(api, await transport.send(Request("POST", _REVIEWS, body=_REVIEW)))

    async def by_us(self, target):
        transport = await self.transport(target)
        try:
            return await self.through(transport)
        finally:
            await transport.close()

    def _reached(self, api, review):
        names = {
            f"https://{a['serverAddress']}" for a in json.loads(api)["serverAddressByClientCIDRs"]
        }
        (server,) = (name for name in ("staging", "prod") if getattr(self, name).url in names)
        return Reached(server, json.loads(review)["status"]["userInfo"])
