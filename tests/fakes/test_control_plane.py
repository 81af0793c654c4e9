import asyncio
import contextlib
import json

import aiohttp
import pytest
from aiohttp import web

from fakes.cluster.install import NAMESPACE, build, crd_manifests, remove_crds
from fakes.cluster.kube import Kube, KubeError
from fakes.cluster.ports import LOOPBACK
from fakes.cluster.wipe import wipe
from fakes.waiting import eventually

CRD = "CustomResourceDefinition"
CONTAINERS = {"containers": [{"name": "main", "image": "app"}]}


def manifest(kind, name, namespace=None, api="v1", metadata=(), **fields):
    scope = {"namespace": namespace} if namespace else {}
    metadata = {"name": name, **scope, **dict(metadata)}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **fields}


@pytest.fixture
def widgets(tmp_path):
    """A folder with one CRD."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    spec = {
        "group": "harness.example",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [
            {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
        ],
    }
    crd = manifest(CRD, "widgets.harness.example", api="apiextensions.k8s.io/v1", spec=spec)
    (tmp_path / "widgets").mkdir()
    (tmp_path / "widgets" / "crd.yaml").write_text(json.dumps(crd))
    return tmp_path / "widgets"


def widget(namespace, **metadata):
    return manifest("Widget", "w", namespace, "harness.example/v1", metadata, size=1)


async def test_the_server_is_the_version_asked_for(plane, kube):
    assert (await kube.request("GET", "/version"))["gitVersion"].startswith(f"v{plane.version}")
    assert plane.kubectl("get", "namespace", NAMESPACE, "-o", "name") == f"namespace/{NAMESPACE}\n"


async def test_objects_are_written_selected_and_deleted(kube, namespace):
    await kube.create(manifest("ConfigMap", "a", namespace))
    await kube.apply(manifest("ConfigMap", "b", namespace, data={"k": "v"}))
    await kube.patch("ConfigMap", "b", {"metadata": {"labels": {"x": "y"}}}, namespace)

    (selected,) = await kube.list("ConfigMap", namespace, labels={"x": "y"})
    assert (selected["kind"], selected["data"]) == ("ConfigMap", {"k": "v"})
    with pytest.raises(KubeError, match='"a" already exists') as refusal:
        await kube.create(manifest("ConfigMap", "a", namespace))
    assert refusal.value.code == 409

    await kube.delete("ConfigMap", "a", namespace)
    assert await kube.get("ConfigMap", "a", namespace) is None
    with pytest.raises(ValueError, match="needs a namespace"):
        await kube.get("ConfigMap", "b")


async def test_events_are_selected_by_their_object(kube, namespace):
    for name in "ab":
        about = {"kind": "Pod", "name": name, "namespace": namespace}
        await kube.create(manifest("Event", name, namespace, involvedObject=about, reason="Why"))

    assert len(await kube.events(kind="Pod", name="a", reason="Why")) == 1
    assert await kube.events(reason="Other") == []


async def test_the_audit_log_has_each_request_as_soon_as_it_returns(plane, kube, namespace):
    user = f"system:serviceaccount:{namespace}:default"
    async with Kube(plane, token=await kube.token("default", namespace)) as nobody:
        for _ in range(20):
            mark = plane.audit.mark()
            with pytest.raises(KubeError):
                await nobody.get("ConfigMap", "a", namespace)
            with pytest.raises(KubeError):
                await nobody.patch("Pod", "b", {}, namespace, "status")

            assert [e.verb for e in plane.audit.since(mark, user=user)] == ["get", "patch"]
            (e,) = plane.audit.since(mark, user=user, writes=True)
            assert (e.resource, e.subresource, e.namespace) == ("pods", "status", namespace)
            assert (e.name, e.code, e.authorized, e.dry_run) == ("b", 403, False, False)

    mark = plane.audit.mark()
    plane.kubectl("create", "namespace", "maybe", "--dry-run=server")
    (e,) = plane.audit.since(mark, writes=True)
    assert (e.user, e.code, e.dry_run, e.user_agent[:7]) == ("admin", 201, True, "kubectl")


async def test_a_watch_and_the_kubelet_outlast_a_restart(plane, kube, kubelet, namespace):
    await kubelet.add_node("a")
    await kube.create(manifest("ConfigMap", "old", namespace))
    async with contextlib.aclosing(kube.watch("ConfigMap", namespace)) as changes:

        async def next_change():
            change, obj = await anext(changes)
            return change, obj["metadata"]["name"]

        assert await next_change() == ("ADDED", "old")
        await kube.delete("ConfigMap", "old", namespace)
        await asyncio.to_thread(plane.restart_apiserver)
        await kube.create(manifest("ConfigMap", "new", namespace))
        assert [await next_change(), await next_change()] == [("DELETED", "old"), ("ADDED", "new")]

    await kubelet.finish(await kube.create(manifest("Pod", "p", namespace, spec=CONTAINERS)))
    assert (await kube.get("Pod", "p", namespace))["status"]["phase"] == "Succeeded"


async def test_exec_reaches_the_kubelets_port(plane, kube, kubelet, namespace):
    protocol = "v4.channel.k8s.io"

    async def execute(request):
        socket = web.WebSocketResponse(protocols=[protocol])
        await socket.prepare(request)
        await socket.send_bytes(b"\x01" + request.path.encode())
        await socket.receive()
        return socket

    app = web.Application()
    app.router.add_get("/exec/{rest:.*}", execute)
    runner = web.AppRunner(app)
    await runner.setup()
    await kubelet.add_node("a")
    await kube.create(manifest("Pod", "p", namespace, spec={**CONTAINERS, "nodeName": "a"}))
    try:
        await web.TCPSite(
            runner, LOOPBACK, kubelet.port, ssl_context=plane.serving_context()
        ).start()
        async with (
            aiohttp.ClientSession(headers={"Authorization": f"Bearer {plane.token}"}) as session,
            session.ws_connect(
                f"{plane.url}/api/v1/namespaces/{namespace}/pods/p/exec?command=id&stdout=true",
                protocols=[protocol],
                ssl=plane.ssl_context(),
            ) as socket,
        ):
            assert await socket.receive_bytes() == f"\x01/exec/{namespace}/p/main".encode()
    finally:
        await runner.cleanup()


async def test_a_wipe_leaves_nothing_that_a_test_made(kube, kubelet, namespace, crds, widgets):
    await crds(widgets)
    await kubelet.add_node("a")
    kubelet.hold_stops()
    stuck = {"finalizers": ["harness.example/never"]}
    refuse_deletes = {
        "name": "closed.harness.example",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": f"https://{LOOPBACK}:{kubelet.port}"},
        "rules": [
            {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["DELETE"]}
        ],
    }
    made = [
        *build(),
        widget(namespace, **stuck),
        manifest("Node", "b", metadata=stuck),
        manifest("Namespace", "stuck", metadata=stuck),
        manifest("Pod", "p", namespace, metadata=stuck, spec={**CONTAINERS, "nodeName": "a"}),
        manifest("ConfigMap", "classes", NAMESPACE),
        manifest("Lease", "rival", "kube-system", "coordination.k8s.io/v1"),
        manifest(
            "ValidatingWebhookConfiguration",
            "closed",
            api="admissionregistration.k8s.io/v1",
            webhooks=[refuse_deletes],
        ),
    ]
    for obj in made:
        await kube.apply(obj)
    await eventually(lambda: kube.list("Pod", NAMESPACE))

    await wipe(kube)

    names = [(o["kind"], o["metadata"]["name"], o["metadata"].get("namespace")) for o in made]
    assert [name for name in names if await kube.get(*name)] == [("Namespace", NAMESPACE, None)]
    assert await kube.list("Pod") == []
    assert await kube.get("Namespace", namespace) is None
    assert await kube.get("ClusterRole", "cluster-admin")
    assert await kube.get(CRD, "widgets.harness.example")


async def test_a_wipe_removes_a_tests_own_crd(plane, kube, widgets):
    await remove_crds(kube, widgets)
    await kube.create(*crd_manifests(plane, widgets))
    await eventually(lambda: kube.resource("Widget"))

    await wipe(kube)
    assert await kube.get(CRD, "widgets.harness.example") is None


async def test_crds_are_installed_once_and_put_right(plane, kube, namespace, crds, widgets):
    await crds(widgets)
    mark = plane.audit.mark()
    await crds(widgets)
    assert plane.audit.since(mark, writes=True) == []

    name = "widgets.harness.example"
    original = (await kube.get(CRD, name))["spec"]
    pruning = [
        {
            "op": "add",
            "path": "/spec/versions/0/schema/openAPIV3Schema",
            "value": {"type": "object"},
        }
    ]
    await kube.patch(CRD, name, pruning)
    await crds(widgets)
    assert (await kube.get(CRD, name))["spec"] == original

    await kube.delete(CRD, name)
    await crds(widgets)
    assert (await kube.create(widget(namespace)))["size"] == 1


async def test_upstreams_crds_are_used_where_they_fit(plane, widgets, monkeypatch):
    widgets.rename(widgets.with_name("hetzner"))
    monkeypatch.setenv("UPSTREAM_CRDS", str(widgets.parent))
    kinds = {crd["spec"]["names"]["kind"] for crd in crd_manifests(plane, "hetzner")}
    ours = {"HCloudNodeClass", "NodeClaim", "NodePool"}
    assert kinds == ({"Widget"} if plane.at_least("1.34") else ours)


async def test_the_base_runs_two_restricted_replicas_on_separate_nodes(kube, kubelet):
    for name in "ab":
        await kubelet.add_node(name)
    for obj in build():
        await kube.apply(obj)

    async def may_lose_one():
        budget = await kube.get("PodDisruptionBudget", "reconciler", NAMESPACE)
        return budget["status"]["disruptionsAllowed"] == 1

    await eventually(may_lose_one)
    assert sorted(p["spec"]["nodeName"] for p in await kube.list("Pod", NAMESPACE)) == ["a", "b"]


@pytest.mark.min_kube("1.25")
async def test_our_namespace_refuses_an_unrestricted_pod(kube):
    await kube.apply(next(obj for obj in build() if obj["kind"] == "Namespace"))

    async def refused():
        path = f"/api/v1/namespaces/{NAMESPACE}/pods?dryRun=All"
        try:
            await kube.request("POST", path, manifest("Pod", "p", spec=CONTAINERS))
        except KubeError as error:
            return error.message

    assert "restricted" in await eventually(refused)
