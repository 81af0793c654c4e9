"""The image and the manifests as they are shipped."""

import asyncio
import base64
import collections
import json
from datetime import datetime
from itertools import pairwise

import pytest
import trustme

from fakes.cluster.install import NAMESPACE, SERVICE_USER, create_namespace
from fakes.cluster.kube import KubeError
from fakes.waiting import eventually, until_passes
from tests.e2e.snapshot_cpu.builders import class_map, node_is, pod
from tests.nodes.builders import (
    apply,
    deploy,
    holder,
    kubectl,
    meanwhile,
    name_of,
    record,
    rolled_out,
    secret,
    shipped,
)

POD_OF_TOKEN = "authentication.kubernetes.io/pod-name"
LEASE_SECONDS = 15


async def test_it_runs_confined_under_its_probes_with_its_pods_token(plane, kube, node):
    pods = await deploy(kube, "snapshot-cpu")
    names = set(map(name_of, pods))
    await kube.create(class_map(node="A"))
    await node_is(kube, node, "A")

    def run(*command):
        return kubectl(kube, "exec", "-n", NAMESPACE, name_of(pods[0]), "--", *command)

    process = dict(line.split(":\t") for line in (await run("cat", "/proc/1/status")).splitlines())
    assert set(process["Uid"].split()) == {"65532"}
    assert (int(process["CapBnd"], 16), process["NoNewPrivs"], process["Seccomp"]) == (0, "1", "2")
    await run("touch", "/tmp/file")
    with pytest.raises(RuntimeError, match="Read-only file system"):
        await run("touch", "/var/tmp/file")
    assert "snapshot-cpu" in (await run("reconciler", "status")).replace("_", "-")

    users = (json.loads(line)["user"] for line in plane.audit.path.read_text().split("\n")[:-1])
    assert {u["extra"][POD_OF_TOKEN][0] for u in users if u["username"] == SERVICE_USER} == names

    async def every_probe_has_passed():
        counts = await kube.request("GET", f"/api/v1/nodes/{node}/proxy/metrics/probes")
        passed = [line for line in counts.splitlines() if 'result="successful"' in line]
        for name in names:
            for probe in ("Startup", "Readiness", "Liveness"):
                assert any(f'"{name}"' in line and f'"{probe}"' in line for line in passed), counts

    await until_passes(every_probe_has_passed)
    for each in await rolled_out(kube):
        assert each["status"]["containerStatuses"][0]["restartCount"] == 0
        log = await kubectl(kube, "logs", "-n", NAMESPACE, name_of(each))
        assert {json.loads(line)["level"] for line in log.splitlines()} == {"info"}, log


async def with_webhook(kube):
    """cert-manager's part is done by hand."""
    authority = trustme.CA()
    issued = authority.issue_cert(f"reconciler-webhook.{NAMESPACE}.svc")
    files = {"tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
    objects = shipped("snapshot-cpu", "snapshot-cpu-webhook")
    for webhook in (webhook for each in objects for webhook in each.get("webhooks", ())):
        webhook["clientConfig"]["caBundle"] = base64.b64encode(authority.cert_pem.bytes()).decode()
    tls = secret("reconciler-webhook-tls", **{k: v.bytes().decode() for k, v in files.items()})
    await apply(kube, *objects, tls, class_map(node="A"))
    return await rolled_out(kube)


async def test_a_rollout_hands_over_at_once_and_the_webhook_never_misses_a_call(kube, node):
    old = set(map(name_of, await with_webhook(kube)))
    namespace = await create_namespace(kube)

    async def admit(cpu_class):
        body, path = pod("vm", namespace, cpu_class, node), f"/api/v1/namespaces/{namespace}/pods"
        try:
            await kube.request("POST", path, body, params={"dryRun": "All"})
        except KubeError as error:
            return "refused" if 'provides "A"' in error.message else error.message
        return "admitted"

    async def is_in_force():
        return await admit("B") == "refused"

    await eventually(is_in_force)
    verdicts, leases, states = collections.Counter(), [], []

    async def keep_asking():
        while True:
            for cpu_class in "AB":
                verdicts[cpu_class, await admit(cpu_class)] += 1
            await asyncio.sleep(0.02)

    async with meanwhile(
        keep_asking(),
        record(kube, "Lease", NAMESPACE, leases),
        record(kube, "Pod", NAMESPACE, states),
    ):
        await kubectl(kube, "rollout", "restart", "-n", NAMESPACE, "deployment/reconciler")
        new = set(map(name_of, await rolled_out(kube)))
        await eventually(lambda: holder(leases[-1]) in new)

    assert set(verdicts) == {("A", "admitted"), ("B", "refused")}, verdicts
    last = {name_of(each): each["status"] for each in states}
    ends = [last[name]["containerStatuses"][0]["state"]["terminated"]["exitCode"] for name in old]
    assert ends == [0, 0]

    assert holder(leases[0]) in old
    held = [each for each in leases if holder(each)]
    for before, after in pairwise(held):
        renewed = [datetime.fromisoformat(each["spec"]["renewTime"]) for each in (before, after)]
        assert (renewed[1] - renewed[0]).total_seconds() < LEASE_SECONDS, "the Lease ran out"
    await kube.replace(class_map(node="B"))
    await node_is(kube, node, "B")
