"""Real nodes. Each is containerd and a kubelet in mount, network and PID namespaces of its own.

    async with Kubelets(kube) as kubelets:     # In tests/nodes/: the `kubelets` fixture.
        await kubelets.add_node("a")           # Powers it on; it registers by itself.
        await kubelets.ready("a")
        await kubelets.remove_node("a")        # Powers it off, and deletes its Node.

Node N is 10.N.0.2 and its pods are in 10.N.1.0/24. The tests' network namespace routes between
the nodes. Each has the images of `supplies.archives`, and can pull no other.
"""

import itertools
import json
import os
import shutil
import string
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from fakes.cluster.audit import CONTROLLERS_USER
from fakes.cluster.kube import Kube, Object
from fakes.cluster.nodes import namespaces, supplies
from fakes.cluster.nodes.plane import ip
from fakes.cluster.processes import Process, scratch, tail
from fakes.waiting import until_passes

_HERE = Path(__file__).parent
_FORWARDING = Path("/proc/sys/net/ipv4/ip_forward")  # Each network namespace has its own.
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": ["10.96.0.10"],  # Nothing answers there; without it, each pod gets a Warning.
    "resolvConf": "",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    # The rest is what the root of a user namespace may not do.
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
}


class _Machine(NamedTuple):
    link: str
    process: Process


class Kubelets:
    def __init__(self, kube: Kube) -> None:
        namespaces.require_inside()
        _FORWARDING.write_text("1")
        self._kube = kube
        self._machines: dict[str, _Machine] = {}
        self._numbers = itertools.count(1)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for name in list(self._machines):
            self._power_off(name)

    async def add_node(
        self, name: str, *, provider_id: str = "", taints: Sequence[Object] = (), **_: object
    ) -> None:
        """The fake kubelet's other arguments are ignored: a real one finds those out itself."""
        number, folder = next(self._numbers), scratch(name)
        link = _plug_in(number)
        _configure(folder, number, {"providerID": provider_id, "registerWithTaints": list(taints)})
        kubeconfig = self._kube.plane.kubeconfig(token=self._kube.plane.tokens[CONTROLLERS_USER])
        shutil.copy(kubeconfig, folder / "kubeconfig")
        command = [
            *("nsenter", f"--net=/run/netns/{link}"),
            *("unshare", "--mount", "--pid", "--uts", "--ipc", "--propagation=private"),
            *("--mount-proc", "--fork", "--kill-child"),
            *("sh", _HERE / "boot.sh", name, f"10.{number}.0.2"),
            *os.environ[supplies.ARCHIVES].split(os.pathsep),
        ]
        self._machines[name] = _Machine(link, Process(command, log=folder / "kubelet.log"))

    async def ready(self, name: str) -> None:
        async def takes_pods() -> None:
            self._machines[name].process.require_running()
            node = await self._kube.get("Node", name)
            assert node, f"{name} has not registered"
            states = {each["type"]: each["status"] for each in node["status"]["conditions"]}
            assert (states["Ready"], node["spec"].get("taints")) == ("True", None)

        await until_passes(takes_pods, 120)

    async def remove_node(self, name: str) -> None:
        self._power_off(name)
        await self._kube.delete("Node", name)

    @property
    def names(self) -> list[str]:
        return list(self._machines)

    def nft(self, name: str, script: str) -> None:
        """Run an nft(8) script in a node's network namespace."""
        enter = ["nsenter", f"--net=/run/netns/{self._machines[name].link}"]
        subprocess.run([*enter, "nft", "--file", "-"], input=script, text=True, check=True)

    def logs(self) -> dict[str, str]:
        """The last lines of each running node's kubelet and containers."""
        return {
            f"{name}/{log.relative_to(machine.process.log.parent)}": tail(log, 20)
            for name, machine in self._machines.items()
            for log in (machine.process.log, *machine.process.log.parent.glob("pods/*/*/*.log"))
        }

    def _power_off(self, name: str) -> None:
        link, process = self._machines.pop(name)
        process.kill()
        ip(f"link delete {link}\nnetns delete {link}")


def _plug_in(number: int) -> str:
    """Returns the name of the node's network namespace, which is also that of our link to it."""
    link, ours, theirs = f"node{number}", f"10.{number}.0.1", f"10.{number}.0.2"
    ip(f"""netns add {link}
        link add {link} type veth peer name eth0 netns {link}
        address add {ours}/30 dev {link}
        link set {link} up
        route add 10.{number}.1.0/24 via {theirs}""")
    ip(
        f"""link set lo up
        address add {theirs}/30 dev eth0
        link set eth0 up
        route add default via {ours}""",
        netns=link,
    )
    return link


def _configure(folder: Path, number: int, registration: Object) -> None:
    for name in ("networks", "pods"):
        (folder / name).mkdir()
    addresses = {
        "type": "host-local",
        "subnet": f"10.{number}.1.0/24",
        "routes": [{"dst": "0.0.0.0/0"}],
    }
    network = {"cniVersion": "1.0.0", "name": "pods", "type": "ptp", "ipam": addresses}
    (folder / "networks" / "pods.conf").write_text(json.dumps(network))
    (folder / "kubelet.json").write_text(json.dumps(_KUBELET | registration))
    containerd = string.Template((_HERE / "containerd.toml").read_text()).substitute(
        pause=supplies.BUSYBOX, plugins=supplies.debian_programs(), networks=folder / "networks"
    )
    (folder / "containerd.toml").write_text(containerd)
