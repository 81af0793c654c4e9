"""The Node-to-Hypervisor job, as leanly as kopf allows: event handlers and plain dicts."""

import asyncio
import logging
import os
import ssl
from collections import defaultdict
from typing import Any

import aiohttp
import kopf

JSON = dict[str, Any]

PATH = "/apis/kvm.cloud.sap/v1/hypervisors"
DRIVER = "nova.openstack.cloud.sap/virt-driver"
AGGREGATES = "nova.openstack.cloud.sap/aggregates"
ZONE = "topology.kubernetes.io/zone"
LABELS = ("kubernetes.io/hostname", "topology.kubernetes.io/region", ZONE)
FLAGS = ("lifecycleEnabled", "evacuateOnReboot", "skipTests", "reboot")
SPEC = {"highAvailability": True, "installCertificate": True, **dict.fromkeys(FLAGS, False)}
SPEC |= {"createCertManagerCertificate": False, "customTraits": [], "allowedProjects": []}

wanted: dict[str, tuple[Any, ...]] = {}
stored: dict[str, tuple[Any, ...]] = {}
locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
session: aiohttp.ClientSession


def remember(obj: JSON) -> None:
    meta, address = obj["metadata"], obj.get("status", {}).get("internalIp")
    version = int(meta["resourceVersion"])
    if version > stored.get(meta["name"], (0,))[0]:
        stored[meta["name"]] = (version, meta["labels"], obj["spec"]["aggregates"], address)


@kopf.on.startup()
async def start(settings: kopf.OperatorSettings, **_: Any) -> None:
    global session
    logging.getLogger().setLevel(logging.WARNING)
    settings.posting.enabled = False
    settings.scanning.disabled = True
    session = aiohttp.ClientSession(
        os.environ["SERVER"],
        headers={"Authorization": f"Bearer {os.environ['TOKEN']}"},
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=os.environ["CA"])),
        raise_for_status=True,
    )
    # Or a restart would try to create each Hypervisor whose Node it happens to see first.
    token = ""
    while True:
        async with session.get(PATH, params={"limit": 500, "continue": token}) as response:
            page = await response.json()
        for item in page["items"]:
            remember(item)
        if not (token := page["metadata"].get("continue")):
            return


async def write(method: str, path: str, body: JSON) -> None:
    merge = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
    async with session.request(method, path, json=body, headers=merge) as response:
        remember(await response.json())


async def sync(name: str) -> None:
    async with locks[name]:
        uid, labels, aggregates, address = wanted[name]
        if name not in stored:
            owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}
            metadata = {"name": name, "labels": labels, "ownerReferences": [owner]}
            body = {"apiVersion": "kvm.cloud.sap/v1", "kind": "Hypervisor", "metadata": metadata}
            await write("POST", PATH, body | {"spec": SPEC | {"aggregates": aggregates}})
        elif stored[name][1:3] != (labels, aggregates):
            patch = {"metadata": {"labels": labels}, "spec": {"aggregates": aggregates}}
            await write("PATCH", f"{PATH}/{name}", patch)
        if stored[name][3] != address:
            await write("PATCH", f"{PATH}/{name}/status", {"status": {"internalIp": address}})


@kopf.on.event("v1", "nodes", labels={DRIVER: kopf.PRESENT})
async def on_node(event: JSON, name: str, **_: Any) -> None:
    meta, status = event["object"]["metadata"], event["object"]["status"]
    listed = (item.strip() for item in meta["annotations"][AGGREGATES].split(","))
    wanted[name] = (
        meta["uid"],
        {key: meta["labels"][key] for key in LABELS},
        [item for item in dict.fromkeys([*listed, meta["labels"][ZONE]]) if item],
        next(each["address"] for each in status["addresses"] if each["type"] == "InternalIP"),
    )
    await sync(name)


@kopf.on.event("kvm.cloud.sap", "v1", "hypervisors")
async def on_hypervisor(event: JSON, name: str, **_: Any) -> None:
    if event["type"] == "DELETED":
        stored.pop(name, None)
    else:
        remember(event["object"])
    if name in wanted:
        await sync(name)
