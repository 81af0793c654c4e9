"""A real Kubernetes control plane on loopback: etcd, API server, controller manager, scheduler.

    with ControlPlane() as plane:              # Or ControlPlane("1.22.4", controllers=False).
        plane.kubectl("get", "namespaces")
        path = plane.kubeconfig()              # As "admin"; or token=, server=, namespace=.
        plane.restart_apiserver()              # Or stop_apiserver(), then start_apiserver().
        plane.restore_snapshot(plane.save_snapshot())

Its methods block; while fakes run in the event loop, call them through `asyncio.to_thread`.
There is no kubelet (see fakes.kubelet), and no controller but those in CONTROLLERS.
"""

import contextlib
import http.client
import json
import os
import secrets
import shutil
import ssl
import subprocess
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import trustme

from fakes.cluster import audit
from fakes.cluster.binaries import kube_version, program
from fakes.cluster.ports import LOOPBACK, Port
from fakes.cluster.processes import Process, process_group, scratch

ADMIN_USER = "admin"
CONTROLLERS = (
    "garbagecollector,namespace,deployment,replicaset,statefulset,daemonset,disruption,"
    "serviceaccount"
)


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2])


class ControlPlane:
    host = LOOPBACK
    service_network = "127.255.0.0/24"

    def __init__(
        self,
        version: str | None = None,
        *,
        controllers: bool = True,
        apiserver_flags: Sequence[str] = (),
        clusters: int = 1,
    ) -> None:
        """`clusters` is how many share the machine's memory. Half is left for etcd and the rest."""
        self.version = version or kube_version()
        self.controllers = controllers
        self.apiserver_flags = list(apiserver_flags)
        self._memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2 // clusters
        self.tokens = {
            user: secrets.token_hex(16)
            for user in (ADMIN_USER, audit.HARNESS_USER, audit.CONTROLLERS_USER)
        }
        self.token = self.tokens[ADMIN_USER]
        self.directory = scratch("plane")
        self.ca_file = self.directory / "ca.crt"
        self.cert_file = self.directory / "serving.crt"
        self.key_file = self.directory / "serving.key"
        self.audit = audit.Audit(self.directory / "audit.log")
        self._running: dict[str, Process] = {}
        self._starts: list[tuple[datetime, datetime]] = []

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.callback(shutil.rmtree, self.directory, ignore_errors=True)
            self._etcd, self._peer = (stack.enter_context(Port()) for _ in range(2))
            self.port = self._choose_port(stack)
            self.url = f"https://{self.host}:{self.port}"
            stack.callback(self._stop_all)
            if os.environ.get("KUBEBUILDER_ASSETS"):  # It may hold any version.
                banner = subprocess.check_output(
                    [program("kube-apiserver", self.version), "--version"], text=True
                )
                self.version = banner.split()[-1].removeprefix("v")
            self._start_etcd()
            self._write_credentials()
            self.start_apiserver()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def at_least(self, version: str) -> bool:
        return _release(self.version) >= _release(version)

    def ssl_context(self) -> ssl.SSLContext:
        """For a client of the API server."""
        return ssl.create_default_context(cafile=self.ca_file)

    def serving_context(self) -> ssl.SSLContext:
        """For a server on loopback that holders of `ca_file` trust, such as a proxy."""
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(self.cert_file, self.key_file)
        return context

    def kubeconfig(
        self, *, token: str | None = None, server: str | None = None, namespace: str = "default"
    ) -> Path:
        cluster = {"server": server or self.url, "certificate-authority": str(self.ca_file)}
        context = {"cluster": "local", "user": "local", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": {"token": token or self.token}}],
            "contexts": [{"name": "local", "context": context}],
        }
        path = self.directory / f"kubeconfig-{secrets.token_hex(4)}"
        path.write_text(json.dumps(config))
        return path

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        """Run kubectl as "admin" and return what it printed."""
        cache = self.directory / "kubectl"
        return kubectl(
            f"--kubeconfig={self.kubeconfig()}", f"--cache-dir={cache}", *arguments, stdin=stdin
        )

    def start_apiserver(self) -> None:
        """Start it unless it runs, on the same port and data as before, and wait for it."""
        if "kube-apiserver" in self._running:
            return
        policy = self.directory / "audit-policy.json"
        policy.write_text(json.dumps(audit.POLICY))
        began = datetime.now(UTC)
        self._start(
            "kube-apiserver",
            f"--etcd-servers=http://{self._etcd.address}",
            f"--bind-address={self.host}",
            f"--advertise-address={self.host}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.cert_file}",
            f"--tls-private-key-file={self.key_file}",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.key_file}",
            f"--service-account-signing-key-file={self.key_file}",
            f"--service-cluster-ip-range={self.service_network}",
            "--endpoint-reconciler-type=none",
            "--kubelet-preferred-address-types=InternalIP",
            "--allow-privileged",
            "--profiling=false",
            f"--audit-policy-file={policy}",
            f"--audit-log-path={self.audit.path}",
            "--audit-log-maxsize=1000000",  # Marks are offsets, so it must never rotate.
            *self.apiserver_flags,
        ).wait_until(lambda: self._answers("/readyz", "/api/v1/namespaces/default"))
        self._starts.append((began, datetime.now(UTC)))
        # Fresh ones, since those that lost the server back off for up to a minute.
        self.restart_controllers()
        self._start_client("kube-scheduler")

    def stop_apiserver(self) -> None:
        """Kill it, as a crash would. etcd keeps the data."""
        self._stop("kube-apiserver")
        self.audit.abandon_unanswered()

    def restart_apiserver(self) -> None:
        self.stop_apiserver()
        self.start_apiserver()

    def save_snapshot(self) -> Path:
        path = self.directory / f"snapshot-{secrets.token_hex(4)}"
        self._etcdctl(f"--endpoints=http://{self._etcd.address}", "snapshot", "save", path)
        return path

    def restore_snapshot(self, path: Path) -> None:
        """As Kubernetes documents it: stop the API server, restore etcd, start both."""
        self.stop_apiserver()
        self._stop("etcd")
        shutil.rmtree(self.directory / "etcd")
        self._etcdctl("snapshot", "restore", path, *self._etcd_member())
        self._start_etcd()
        self.start_apiserver()

    def was_starting(self, moment: datetime) -> bool:
        """The API server listens before it has read the roles, and answers 403 meanwhile."""
        return any(began <= moment <= ready for began, ready in self._starts)

    def restart_controllers(self) -> None:
        """Make the garbage collector see new kinds now; by itself it looks every 30 s."""
        self._start_client("kube-controller-manager", *self._controller_flags())

    @contextlib.contextmanager
    def controllers_stopped(self) -> Iterator[None]:
        self._stop("kube-controller-manager")
        try:
            yield
        finally:
            self.restart_controllers()

    def require_running(self) -> None:
        for process in self._running.values():
            process.require_running()

    def _choose_port(self, stack: contextlib.ExitStack) -> int:
        return stack.enter_context(Port()).number

    def _controller_flags(self) -> list[str]:
        return [f"--controllers={CONTROLLERS}"]

    def _start_client(self, name: str, *flags: str) -> None:
        if not self.controllers:
            return
        self._stop(name)
        self._start(
            name,
            f"--kubeconfig={self.kubeconfig(token=self.tokens[audit.CONTROLLERS_USER])}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
            *([] if self.at_least("1.24") else ["--port=0"]),
            *flags,
        )

    def _start_etcd(self) -> None:
        self._start(
            "etcd",
            *self._etcd_member(),
            f"--listen-client-urls=http://{self._etcd.address}",
            f"--advertise-client-urls=http://{self._etcd.address}",
            f"--listen-peer-urls=http://{self._peer.address}",
            "--unsafe-no-fsync",
            f"--quota-backend-bytes={8 << 30}",  # The largest benchmarks outgrow the 2 GiB default.
            "--heartbeat-interval=50",
            "--election-timeout=250",  # A lone member waits this long to elect itself.
        ).wait_until(lambda: _answers(http.client.HTTPConnection(self._etcd.address), "/health"))

    def _etcd_member(self) -> list[str]:
        return [
            f"--data-dir={self.directory / 'etcd'}",
            f"--initial-advertise-peer-urls=http://{self._peer.address}",
            f"--initial-cluster=default=http://{self._peer.address}",
        ]

    def _etcdctl(self, *arguments: str | Path) -> None:
        command = [program("etcd", self.version).with_name("etcdctl"), *arguments]
        subprocess.run(
            command, env={}, check=True, capture_output=True, process_group=process_group()
        )

    def _write_credentials(self) -> None:
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        serving = authority.issue_cert(self.host, "localhost")
        serving.cert_chain_pems[0].write_to_path(self.cert_file)
        serving.private_key_pem.write_to_path(self.key_file)
        (self.directory / "tokens.csv").write_text(
            "".join(
                f"{token},{user},{user},system:masters\n" for user, token in self.tokens.items()
            )
        )

    def _answers(self, *paths: str) -> bool:
        self._running["etcd"].require_running()
        connection = http.client.HTTPSConnection(self.host, self.port, context=self.ssl_context())
        token = self.tokens[audit.CONTROLLERS_USER]
        return all(_answers(connection, path, Authorization=f"Bearer {token}") for path in paths)

    def _start(self, name: str, *flags: str) -> Process:
        self._running[name] = Process(
            [program(name, self.version), *flags],
            log=self.directory / f"{name}.log",
            # Only this: no proxy or ETCD_* variable applies. A lazier collector saves CPU,
            # up to a limit that the largest benchmarks reach.
            env={"GOGC": "300", "GOMEMLIMIT": str(self._memory)},
        )
        return self._running[name]

    def _stop(self, name: str) -> None:
        if process := self._running.pop(name, None):
            process.kill()

    def _stop_all(self) -> None:
        for name in list(self._running):
            self._stop(name)


def _answers(connection: http.client.HTTPConnection, path: str, **headers: str) -> bool:
    connection.timeout = 10
    try:
        with contextlib.closing(connection):
            connection.request("GET", path, headers=headers)
            return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False


def kubectl(*arguments: str | Path, stdin: str = "") -> str:
    """kubectl with no cluster chosen, which is enough for `kustomize`."""
    done = subprocess.run(
        [program("kubectl"), *arguments],
        input=stdin,
        capture_output=True,
        text=True,
        env={"KUBECONFIG": os.devnull},
        process_group=process_group(),
    )
    if done.returncode:
        raise RuntimeError(f"kubectl exited with {done.returncode}: {done.stderr}")
    return done.stdout
