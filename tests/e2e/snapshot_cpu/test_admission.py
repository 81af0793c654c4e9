"""Both gates, through the real API server and with one table."""

import asyncio
import base64
import io
import json
import shutil
import signal
import ssl
from typing import NamedTuple

import aiohttp
import pytest
import trustme
import yaml

from fakes.cluster.control_plane import kubectl
from fakes.cluster.install import MANIFESTS, NAMESPACE, build
from fakes.cluster.kube import KubeError
from fakes.cluster.ports import Port
from fakes.proxy import FaultProxy
from fakes.waiting import eventually, until_passes
from tests.e2e.outcomes import findings, gone
from tests.e2e.snapshot_cpu.builders import (
    CLASS,
    HIBERNATE,
    class_map,
    node_is,
    pod,
    refusal,
    rule_map,
)
from tests.e2e.viewer import checker_token

PATH = "/validate-snapshot-cpu"
CLASSES = {"a": "A", "bare": "", "bad": "not valid", "unborn": "A", "held": "B"}
A, NONE = 'provides "A"', "is unclassified"


class Case(NamedTuple):
    action: str
    cpu_class: str | None
    node: str | None
    verdict: str | None = None
    webhook_only: bool = False


CASES = [
    Case("create", "A", "a"),
    Case("create", "B", "a", A),
    Case("create", "a", "a", A),
    Case("create", "B", "bare", NONE),
    Case("create", "B", "unborn", A),
    Case("create", None, "a"),
    Case("create", "", "a"),
    Case("create", "B", None),
    Case("restore", "B", "a", A),
    Case("create", "A", "labelled"),
    Case("create", "B", "labelled", A),
    Case("create", "B", "by-variable", A),
    Case("create", "A", "by-rule"),
    Case("create", "B", "by-rule", A),
    Case("create", "B", "ghost", NONE),
    Case("create", "B", "bad", NONE),
    # Its change from A to B is held.
    Case("create", "A", "held"),
    Case("create", "B", "held", A),
    Case("wake", "A", "held"),
    Case("wake", "B", "held", A),
    Case("wake", "A", "a"),
    Case("wake", "B", "a", A),
    Case("wake", "B", "bare", NONE),
    Case("wake", None, "a"),
    Case("wake-by-false", "B", "a", A),
    Case("wake-finished", "B", "a"),
    Case("hibernate", "B", "a"),
    Case("relabel", "B", "a"),
    Case("unfinalize", "B", "a"),
    Case("status", "B", "a"),
    Case("delete", "B", "a"),
    *(
        case
        for action in ("binding", "bindings")
        for case in (
            Case(action, "A", "a"),
            Case(action, None, "a"),
            Case(action, "B", "a", A, webhook_only=True),
            Case(action, "A", "held"),
            Case(action, "B", "held", A, webhook_only=True),
            Case(action, "B", "ghost", NONE, webhook_only=True),
        )
    ),
]
EDITS = {
    "wake": {"annotations": {HIBERNATE: None}},
    "wake-finished": {"annotations": {HIBERNATE: None}},
    "wake-by-false": {"annotations": {HIBERNATE: "false"}},
    "hibernate": {"annotations": {HIBERNATE: "true"}},
    "relabel": {"labels": {"a": "b"}},
    "unfinalize": {"finalizers": None},
}


async def arrange(kube, namespace, name, case):
    """Before any gate exists, so that incompatible pods can be put in place."""
    if case.action in ("create", "restore"):
        return
    unbound = case.action.startswith("binding")
    annotations = {} if case.action == "hibernate" else {HIBERNATE: "true"}
    node = None if unbound else case.node
    body = pod(name, namespace, case.cpu_class, node, annotations, schedulerName="nobody")
    body["metadata"]["finalizers"] = ["example.com/keep"]
    await kube.create(body)
    if case.action == "wake-finished":
        await kube.patch("Pod", name, {"status": {"phase": "Succeeded"}}, namespace, "status")


async def act(kube, namespace, name, case):
    binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": case.node}}
    base = f"/api/v1/namespaces/{namespace}"
    match case.action:
        case "create" | "restore":
            restore = {"vm.cocoonstack.io/restore-from-hibernate": "true"}
            annotations = restore if case.action == "restore" else {}
            await kube.create(pod(name, namespace, case.cpu_class, case.node, annotations))
        case "binding":
            await kube.request("POST", f"{base}/pods/{name}/binding", binding)
        case "bindings":
            await kube.request("POST", f"{base}/bindings", binding)
        case "status":
            await kube.patch("Pod", name, {"status": {"message": "m"}}, namespace, "status")
        case "delete":
            await kube.delete("Pod", name, namespace)
        case edit:
            await kube.patch("Pod", name, {"metadata": EDITS[edit]}, namespace)


async def answer(request):
    """None if it is admitted, else the code and the message without the server's preamble."""
    try:
        await request
    except KubeError as error:
        return error.code, error.message.rpartition("request: ")[2]
    return None


async def probe(kube, namespace, node="a"):
    body = pod("probe", namespace, "B", node)
    # Our own namespace admits only restricted pods.
    body["spec"]["containers"][0]["securityContext"] = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    path = f"/api/v1/namespaces/{namespace}/pods"
    return await answer(kube.request("POST", path, body, params={"dryRun": "All"}))


class Admission:
    """The webhook's port and certificate, and the admission objects of a component."""

    def __init__(self, kube, directory, port):
        self.kube, self.directory, self.address = kube, directory, port.address
        self.url = f"https://{port.address}{PATH}"
        self.env = {
            "RECONCILER_SNAPSHOT_CPU_WEBHOOK_ADDRESS": port.address,
            "RECONCILER_SNAPSHOT_CPU_WEBHOOK_CERT_DIR": str(directory),
        }
        self.webhook = "snapshot-cpu-webhook" + ("" if kube.plane.at_least("1.28") else "-legacy")
        self.issue()

    def issue(self):
        self.authority = trustme.CA()
        pair = self.authority.issue_cert("127.0.0.1")
        pair.cert_chain_pems[0].write_to_path(self.directory / "tls.crt")
        pair.private_key_pem.write_to_path(self.directory / "tls.key")

    async def install(self, component):
        for obj in build("snapshot-cpu", component):
            if obj["kind"] == "ServiceAccount":
                await self.kube.apply(obj)
            elif obj["kind"].startswith("Validating"):
                for webhook in obj.get("webhooks", []):
                    assert webhook["clientConfig"]["service"]["path"] == PATH
                    trusted = base64.b64encode(self.authority.cert_pem.bytes()).decode()
                    webhook["clientConfig"] = {"url": self.url, "caBundle": trusted}
                await self.kube.create(obj)

    async def uninstall(self, component):
        for obj in build("snapshot-cpu", component):
            if obj["kind"].startswith("Validating"):
                await self.kube.delete(obj["kind"], obj["metadata"]["name"])

    async def post(self, **request):
        context = ssl.create_default_context()
        self.authority.configure_trust(context)
        async with (
            aiohttp.ClientSession() as session,
            session.post(self.url, ssl=context, **request) as response,
        ):
            return response.status, await response.text()

    async def answers(self, status):
        async def check():
            try:
                assert (await self.post(json=review({})))[0] == status
            except aiohttp.ClientError as error:
                raise AssertionError(error) from error

        await until_passes(check)


def review(changes):
    request = {
        "uid": "1",
        "operation": "CREATE",
        "resource": {"resource": "pods"},
        "namespace": "default",
        "object": pod("vm", "default", "B", "a"),
    }
    kind = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
    return {**kind, "request": request | changes}


@pytest.fixture
def gate(kube, tmp_path):
    with Port() as port:
        yield Admission(kube, tmp_path, port)


async def test_after_sigterm_the_webhook_outlasts_the_lease(kube, gate, start_service):
    service = await start_service("snapshot-cpu", env=gate.env)
    await gate.answers(200)
    await service.idle()
    service.signal(signal.SIGTERM)

    async def released():
        assert not (await kube.get("Lease", "reconciler", NAMESPACE))["spec"]["holderIdentity"]

    await until_passes(released)
    assert (await gate.post(json=review({})))[0] == 200


@pytest.mark.parametrize(
    "kind", [pytest.param("policy", marks=pytest.mark.min_kube("1.30")), "webhook"]
)
async def test_a_gate_refuses_what_would_start_a_vm_on_another_class(
    kind, plane, kube, kubelet, namespace, gate, start_service
):
    kubelet.hold_starts(lambda each: each["metadata"]["name"] != "plain")
    for name in ("bare", "bad", "by-variable", "moved"):
        await kubelet.add_node(name)
    for name in ("a", "labelled", "held"):
        await kubelet.add_node(name, labels={CLASS: "A"})
    await kubelet.add_node("by-rule", labels={"model": "85"})
    await kube.create(class_map(**CLASSES, moved="A"))
    await kube.create(rule_map(("model=85", "A")))
    tables = [{f"{c.action}-{n}-{turn}": c for n, c in enumerate(CASES)} for turn in (1, 2)]
    for name, case in (tables[0] | tables[1]).items():
        await arrange(kube, namespace, name, case)
    component = gate.webhook if kind == "webhook" else "snapshot-cpu-policy"
    env = {"VK_NODE_NAME": "by-variable", "VK_SNAPSHOT_CPU_CLASS": "A"}
    service = await start_service(
        "snapshot-cpu", component, env=env | (gate.env if kind == "webhook" else {})
    )
    await node_is(kube, "held", "A", tainted=True)

    async def judges(node, verdict):
        expected = verdict and (403, refusal(namespace, "probe", "B", node, verdict))

        async def check():
            assert await probe(kube, namespace, node) == expected

        await until_passes(check)

    async def agrees_with(table):
        for node in ("by-variable", "by-rule"):
            await judges(node, A)
        got = {name: await answer(act(kube, namespace, name, case)) for name, case in table.items()}
        assert got == {
            name: (403, refusal(namespace, name, case.cpu_class, case.node, case.verdict))
            if case.verdict and (kind == "webhook" or not case.webhook_only)
            else None
            for name, case in table.items()
        }

    await gate.install(component)
    await agrees_with(tables[0])
    await judges("moved", A)

    # After a reinstall it follows the classes, those that changed in between too.
    await gate.uninstall(component)
    await judges("a", None)
    await kube.delete("ServiceAccount", "reconciler-snapshot-cpu-params", NAMESPACE)
    await kube.apply(class_map(**CLASSES, moved="C"))
    await gate.install(component)
    await judges("moved", 'provides "C"')
    await agrees_with(cases := tables[1])
    assert await probe(kube, NAMESPACE) is None

    token = await checker_token(kube)
    assert "NotEnforced" not in [f["reason"] for f in await findings(service, token=token)]
    checks = (await service.cli("check", "-o", "json", token=token)).json()["checks"]
    ours = [c for c in checks if c["subject"].startswith(("snapshot admission", "webhook"))]
    assert {each["result"] for each in ours} == {"ok"}

    # A refused wake has left the pod hibernated, and succeeds once the class is right.
    name, wake = next((n, c) for n, c in cases.items() if c == Case("wake", "B", "bare", NONE))
    assert (await kube.get("Pod", name, namespace))["metadata"]["annotations"][HIBERNATE] == "true"
    await kube.apply(class_map(**CLASSES | {"bare": "B"}))

    async def wakes():
        assert await answer(act(kube, namespace, name, wake)) is None

    await until_passes(wakes)

    # With the service down, other pods are still created and scheduled.
    service.kill()
    await kube.create(pod("plain", namespace))

    async def runs():
        return (await kube.get("Pod", "plain", namespace))["status"]["phase"] == "Running"

    await eventually(runs)
    await kube.delete("Pod", "plain", namespace)
    await gone(kube, "Pod", "plain", namespace)
    assert (await probe(kube, namespace) is None) == component.endswith("-legacy")


@pytest.mark.min_kube("1.30")
@pytest.mark.slow
async def test_the_policy_names_the_nodes_that_it_has_no_room_for(
    kube, kubelet, namespace, gate, start_service
):
    names = [f"{number:04}-{'x' * 55}" for number in range(5000)]
    await kubelet.add_node("last", labels={CLASS: "A"})
    await kube.create(class_map(**dict.fromkeys(names, "A")))
    service = await start_service("snapshot-cpu", "snapshot-cpu-policy")
    await gate.install("snapshot-cpu-policy")
    refused = await eventually(lambda: probe(kube, namespace, names[4000]))
    assert refused == (403, refusal(namespace, "probe", "B", names[4000], A))
    assert await probe(kube, namespace, "last") is None
    checks = (await service.cli("check", "-o", "json", token=await checker_token(kube))).json()
    (coverage,) = (each for each in checks["checks"] if each["subject"] == "snapshot admission")
    assert (coverage["result"], coverage["message"][:18]) == ("warning", "last: not enforced")


async def test_a_standby_serves_once_synced_and_follows_its_certificate(
    plane, kube, gate, start_service
):
    await kube.create(class_map(a="A"))
    lease = {"holderIdentity": "another-replica", "leaseDurationSeconds": 3600}
    metadata = {"name": "reconciler", "namespace": NAMESPACE}
    await kube.create(
        {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": metadata,
            "spec": lease,
        }
    )
    async with FaultProxy(plane) as proxy:
        with proxy.on(resource="configmaps", list=True).hold():
            service = await start_service(
                "snapshot-cpu", env=gate.env, server=proxy.url, wait=False
            )
            await gate.answers(503)
        await gate.answers(200)
        assert '"allowed": false' in (await gate.post(json=review({})))[1]
        assert await service.metric("leader_election_master_status") == 0
        assert (
            await service.metric("reconciler_snapshot_cpu_refusals_total", operation="create") == 2
        )

        for malformed in (
            {"data": b""},
            {"data": b"\xff{"},
            {"data": b'{"x":' + b"[" * 200_000},
            {"json": []},
            {"json": review({}) | {"kind": "Pod"}},
            {"json": review({}) | {"request": None}},
            {"json": review({"uid": 1})},
            {"json": review({"object": None})},
            {"json": review({"operation": "UPDATE"})},
            {"json": review({"subResource": "binding"})},
        ):
            status, text = await gate.post(**malformed)
            assert (status, text.startswith("malformed AdmissionReview")) == (400, True), malformed

        async def in_chunks():
            for _ in range(9):
                yield b" " * 2**20

        assert (await gate.post(data=in_chunks()))[0] == 413
        # Refused on the announced size alone: no byte of the body is ever sent.
        context = ssl.create_default_context()
        gate.authority.configure_trust(context)
        host, port = gate.address.split(":")
        reader, writer = await asyncio.open_connection(host, int(port), ssl=context)
        writer.write(f"POST {PATH} HTTP/1.1\r\nHost: x\r\nContent-Length: {2**30}\r\n\r\n".encode())
        assert b" 413 " in await reader.readline()
        writer.transport.abort()

        # A lookup that fails is no verdict.
        proxy.on(resource="pods", name="vm").answer(500)
        binding = {"metadata": {"name": "vm"}, "target": {"name": "a"}}
        request = review({"subResource": "binding", "object": binding})
        assert [(await gate.post(json=request))[0] for _ in range(2)] == [503, 200]

        (gate.directory / "tls.key").write_text("half written")
        await eventually(lambda: service.logs(event="keeping the old webhook certificate"))
        await gate.answers(200)
        gate.issue()
        await gate.answers(200)


@pytest.mark.slow
async def test_thirty_of_the_largest_reviews_at_once_are_answered_in_bounded_memory(
    gate, start_service
):
    service = await start_service("snapshot-cpu", env=gate.env)
    await gate.answers(200)
    large = review({})
    large["request"]["object"]["metadata"]["annotations"] = {"a": "x" * (8 * 2**20 - 1000)}
    body, before = json.dumps(large).encode(), service.rss(peak=True)
    answers = await asyncio.gather(*(gate.post(data=io.BytesIO(body)) for _ in range(30)))
    # On a busy machine, some wait for their turn past the deadline.
    assert {200} <= {status for status, _ in answers} <= {200, 503}
    assert service.rss(peak=True) - before < 150 * 2**20


async def test_a_dry_run_warns_and_check_fails_a_webhook_that_would_block_every_pod(
    kube, gate, start_service
):
    service = await start_service("snapshot-cpu", env=gate.env | {"RECONCILER_DRY_RUN": "true"})
    await gate.answers(200)
    _, text = await gate.post(json=review({}))
    assert '"allowed": true, "warnings": ["pod default/vm requires' in text

    # What a server before 1.28 stores of the component that is not meant for it.
    await gate.install("snapshot-cpu-webhook-legacy")
    closed = [{"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Fail"}]
    await kube.patch("ValidatingWebhookConfiguration", "reconciler-snapshot-cpu", closed)
    result = await service.cli("check", "-o", "json", token=await checker_token(kube))
    failed = {c["subject"]: c["advice"] for c in result.json()["checks"] if c["result"] == "failed"}
    assert result.code == 1
    assert "snapshot-cpu-webhook-legacy" in failed["webhook pods.snapshot-cpu.reconciler.internal"]


def test_the_gates_follow_an_overlay_to_another_namespace():
    components = ("snapshot-cpu", "snapshot-cpu-policy", "snapshot-cpu-webhook")
    found = {each["kind"]: each for each in build(*components, namespace="other")}
    assert found["ValidatingAdmissionPolicyBinding"]["spec"]["paramRef"]["namespace"] == "other"
    for webhook in found["ValidatingWebhookConfiguration"]["webhooks"]:
        assert webhook["clientConfig"]["service"]["namespace"] == "other"
        (exempt,) = webhook["namespaceSelector"]["matchExpressions"]
        assert found["Namespace"]["metadata"]["labels"][exempt["key"]] in exempt["values"]


def test_the_policys_parameter_follows_an_overlays_name_prefix(tmp_path):
    for folder in ("base", "components"):
        shutil.copytree(MANIFESTS / folder, tmp_path / folder)
    components = ["components/snapshot-cpu", "components/snapshot-cpu-policy"]
    overlay = {"resources": ["base"], "components": components, "namePrefix": "blue-"}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    name = "blue-reconciler-snapshot-cpu-params"
    objects = list(yaml.safe_load_all(kubectl("kustomize", tmp_path)))
    found = {each["kind"]: each for each in objects if each["metadata"]["name"] != name}
    own = {each["kind"]: each for each in objects if each["metadata"]["name"] == name}
    assert own["Role"]["rules"][0]["resourceNames"] == [name]
    selector = found["ValidatingAdmissionPolicyBinding"]["spec"]["paramRef"]["selector"]
    assert own["ServiceAccount"]["metadata"]["labels"] == selector["matchLabels"]
    env = found["Deployment"]["spec"]["template"]["spec"]["containers"][0]["env"]
    assert {"name": "RECONCILER_SNAPSHOT_CPU_POLICY_PARAMS", "value": name} in env
