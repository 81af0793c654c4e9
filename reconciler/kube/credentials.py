"""Which cluster we talk to, and as whom: `KUBECONFIG`, else the pod's, else `~/.kube/config`."""

import asyncio
import math
import os
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Self

import yaml
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import load_incluster_config, load_kube_config

from reconciler.settings import BadSettings
from reconciler.telemetry.logs import log

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REREAD_SECONDS = 60
_PLUGIN_SECONDS = 30

Reload = Callable[[Configuration], Awaitable[object]]


class Credentials:
    def __init__(self, configuration: Configuration, namespace: str, reload: Reload) -> None:
        self.configuration = configuration
        self.namespace = namespace
        self._reload = reload
        self._header = _header(configuration)
        self._read_at = time.monotonic()
        self._reading = asyncio.Lock()

    @classmethod
    async def load(cls, env: Mapping[str, str], account: Path = SERVICE_ACCOUNT) -> Self:
        configuration = Configuration()
        in_pod = bool(env.get("KUBERNETES_SERVICE_HOST"))
        path = env.get("KUBECONFIG") or (None if in_pod else _default_path())
        try:
            async with asyncio.timeout(_PLUGIN_SECONDS):
                if path is None:
                    reload, namespace = _from_pod(env, account), ""
                    await reload(configuration)
                else:
                    reload, namespace = await _from_file(path, configuration)
            if in_pod and (account / "namespace").exists():
                namespace = (account / "namespace").read_text().strip()
            # Fails now, by name, on what would otherwise fail inside the first request.
            context = ssl.create_default_context(cafile=configuration.ssl_ca_cert or None)
            if configuration.cert_file:
                context.load_cert_chain(configuration.cert_file, configuration.key_file)
        except Exception as error:
            source = f"a usable kubeconfig at {path!r}" if path else "it, or a service account"
            raise BadSettings([f"KUBECONFIG: expected {source}, but: {_why(error)}"]) from error
        return cls(configuration, namespace or "default", reload)

    async def header(self) -> str | None:
        """The `Authorization` value. Tokens rotate, so it is read again every minute."""
        if self._due():
            async with self._reading:
                if self._due():
                    await self._read_again()
        return self._header

    def rejected(self) -> None:
        self._read_at = -math.inf

    def _due(self) -> bool:
        return time.monotonic() - self._read_at >= _REREAD_SECONDS

    async def _read_again(self) -> None:
        fresh = Configuration()
        try:
            async with asyncio.timeout(_PLUGIN_SECONDS):
                await self._reload(fresh)
            self._header = _header(fresh)
        except Exception as error:
            log.warning("cannot read the credentials again; keeping the old", error=_why(error))
        self._read_at = time.monotonic()


def _header(configuration: Configuration) -> str | None:
    return (configuration.api_key.get("BearerToken") or "").strip() or None


def _default_path() -> str:
    return str(Path.home() / ".kube" / "config")


def _why(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1} is not YAML"  # Its text may be the token.
    return " ".join(str(error).split()) or type(error).__name__


def _from_pod(env: Mapping[str, str], account: Path) -> Reload:
    async def reload(configuration: Configuration) -> None:
        load_incluster_config(
            configuration,
            try_refresh_token=False,
            token_filename=str(account / "token"),
            cert_filename=str(account / "ca.crt"),
            environ=dict(env),
        )

    return reload


async def _from_file(path: str, configuration: Configuration) -> tuple[Reload, str]:
    if not any(map(os.path.exists, map(os.path.expanduser, path.split(os.pathsep)))):
        raise FileNotFoundError("there is no such file")
    loader = await load_kube_config(path, client_configuration=configuration, persist_config=False)
    # The same loader, so that a later `use-context` cannot send one cluster another's token.
    context = (loader.current_context or {})["context"]
    return loader.load_and_set, context.get("namespace", "")
