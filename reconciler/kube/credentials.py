"""Which cluster we talk to, and as whom: the same as kubectl would, kept up to date."""

import asyncio
import functools
import math
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

import attrs
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import ConfigException, load_incluster_config
from yarl import URL

from reconciler.kube import exec_plugin, kubeconfig
from reconciler.kube.identity import Identity, identity, needs_plugin
from reconciler.kube.kubeconfig import Cluster, Selection, Unusable, User
from reconciler.kube.proxies import proxy_for
from reconciler.settings import DEFAULT_TARGET, BadSettings, Target
from reconciler.telemetry.logs import log

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REREAD_SECONDS = 60
_FAULTS = (Unusable, ConfigException, OSError, ValueError)


@attrs.define(repr=False)
class Credentials:
    selection: Selection
    """As last read. Its context's name and its server never change."""
    proxy: URL | None
    _select: Callable[[], Selection]
    _env: Mapping[str, str]
    _pod_namespace: str
    identity: Identity = attrs.field(init=False)
    _issued: tuple[User, exec_plugin.Issued] | None = attrs.field(init=False, default=None)
    _read_at: float = attrs.field(init=False, default=-math.inf)
    _expires_at: float = attrs.field(init=False, default=math.inf)
    _renewal: asyncio.Task[None] | None = attrs.field(init=False, default=None)

    @classmethod
    async def load(
        cls,
        env: Mapping[str, str],
        account: Path = SERVICE_ACCOUNT,
        *,
        target: Target = DEFAULT_TARGET,
    ) -> Self:
        in_pod = bool(env.get("KUBERNETES_SERVICE_HOST"))
        listed = [path for path in env.get("KUBECONFIG", "").split(os.pathsep) if path]
        named = [target.kubeconfig] if target.kubeconfig else listed
        paths = [*map(Path, named)] or [Path(env.get("HOME") or Path.home(), ".kube", "config")]
        option = "--kubeconfig" if target.kubeconfig else "KUBECONFIG"
        source = f"a usable kubeconfig at {os.pathsep.join(map(str, paths))!r}"
        try:
            try:
                selection = kubeconfig.select(paths, target.context)
                # By name, so that a later `use-context` does not move us.
                select = functools.partial(kubeconfig.select, paths, selection.context)
            except kubeconfig.NoContext:
                if named or target.context or not in_pod:
                    raise
                source = "it, or a service account"
                select = functools.partial(_of_pod, env, account)
                selection = select()
            file = account / "namespace"
            namespace = file.read_text().strip() if in_pod and file.exists() else ""
            loaded = cls(selection, proxy_for(selection.cluster, env), select, env, namespace)
            await loaded._read()
        except _FAULTS as error:
            raise BadSettings([f"{option}: expected {source}, but: {error}"]) from None
        return loaded

    @property
    def namespace(self) -> str:
        """Our own namespace, which holds the Lease."""
        return self._pod_namespace or self.selection.namespace or "default"

    @property
    def context_namespace(self) -> str:
        """Where kubectl would put an object that names no namespace."""
        in_pod = self._pod_namespace and (self._env.get("POD_NAMESPACE") or self._pod_namespace)
        return self.selection.namespace or in_pod or "default"

    def __str__(self) -> str:
        chosen = self.selection
        source = f"context {chosen.context}" if chosen.context else "the pod's service account"
        acting = f", as {chosen.user.as_user}" if chosen.user.as_user else ""
        return f"{chosen.cluster.server} ({source}{acting})"

    async def current(self) -> Identity:
        """The identity to present. It is read again every minute, since credentials rotate."""
        if time.monotonic() >= min(self._read_at + _REREAD_SECONDS, self._expires_at):
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.create_task(self._renew(), name="credentials")
            # A request with a short deadline must not end a plugin that others wait for.
            await asyncio.shield(self._renewal)
        return self.identity

    def rejected(self, presented: Identity) -> None:
        """Have an identity that got a 401 read again. Only its first 401 counts."""
        if presented is self.identity:
            self._issued = None
            self.read_again()

    def read_again(self) -> None:
        self._read_at = -math.inf

    async def _renew(self) -> None:
        try:
            selection = self._select()
            if selection.cluster.server != self.selection.cluster.server:
                raise Unusable(f"context {selection.context!r} now names another server")
            self.selection = selection
        except _FAULTS as error:
            log.warning("cannot read the kubeconfig again; keeping the old", error=str(error))
        try:
            await self._read()
        except _FAULTS as error:
            log.warning("cannot read the credentials again; keeping the old", error=str(error))
            self.identity = attrs.evolve(self.identity)  # So that late 401s do not count.
            self._read_at, self._expires_at = time.monotonic(), math.inf

    async def _read(self) -> None:
        cluster, user, issued = self.selection.cluster, self.selection.user, None
        if user.exec and needs_plugin(cluster, user):
            if self._issued and self._issued[0] == user and self._issued[1].seconds_left > 0:
                issued = self._issued[1]
            else:
                issued = await exec_plugin.run(user.exec, cluster, self._env)
        self.identity = await identity(cluster, user, issued)
        self._issued = (user, issued) if issued else None
        self._read_at = time.monotonic()
        self._expires_at = self._read_at + (issued.seconds_left if issued else math.inf)


def _of_pod(env: Mapping[str, str], account: Path) -> Selection:
    found, token, authority = Configuration(), str(account / "token"), str(account / "ca.crt")
    load_incluster_config(
        found, False, token_filename=token, cert_filename=authority, environ=dict(env)
    )
    cluster = Cluster(server=found.host or "", certificate_authority=authority)
    return Selection("", "", cluster, User(token_file=token))
