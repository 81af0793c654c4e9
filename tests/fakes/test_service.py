"""The service handle, on a stand-in program whose metrics a test can choose."""

import socket
import sys
from urllib.parse import urlsplit

import pytest

from fakes.cluster.install import NAMESPACE, build
from fakes.cluster.kube import Kube, KubeError
from fakes.cluster.processes import StartError

STAND_IN = """
import http.server, json, os, pathlib, signal, sys

if sys.argv[1] != "run":
    print(json.dumps({"arguments": sys.argv[1:], "stdin": input(), "env": dict(os.environ)}))
    sys.exit(4)

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(pathlib.Path(__file__).with_name("metrics").read_bytes())

signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
print(json.dumps({"event": "started", "pid": os.getpid()}), file=sys.stderr, flush=True)
host, port = os.environ["RECONCILER_HTTP_ADDRESS"].split(":")
http.server.HTTPServer((host, int(port)), Handler).serve_forever()
"""

COMPONENT = """
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rbac.yaml]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: reconciler}
      spec:
        template:
          spec:
            containers:
              - name: reconciler
                env: [{name: SWITCH_WHAT, value: "true"}]
"""

RBAC = """
apiVersion: rbac.authorization.k8s.io/v1
kind: SCOPE
metadata: {name: reconciler-WHAT, namespace: reconciler-system}
rules: [{apiGroups: [""], resources: [WHAT], verbs: [list, create]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: SCOPEBinding
metadata: {name: reconciler-WHAT, namespace: reconciler-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: SCOPE, name: reconciler-WHAT}
subjects: [{kind: ServiceAccount, name: reconciler, namespace: reconciler-system}]
"""
LEADS = 'leader_election_master_status{name="reconciler"} 1\n'


@pytest.fixture
def components(tmp_path):
    for what, scope in (("nodes", "ClusterRole"), ("configmaps", "Role")):
        rbac = RBAC.replace("WHAT", what).replace("SCOPE", scope)
        if scope == "ClusterRole":
            rbac = rbac.replace(f"{what}, namespace: {NAMESPACE}", what)
        (tmp_path / what).mkdir()
        (tmp_path / what / "kustomization.yaml").write_text(COMPONENT.replace("WHAT", what))
        (tmp_path / what / "rbac.yaml").write_text(rbac)
    return tmp_path / "nodes", tmp_path / "configmaps"


@pytest.fixture
def command(tmp_path):
    (tmp_path / "stand_in.py").write_text(STAND_IN)
    (tmp_path / "metrics").write_text(LEADS)
    return [sys.executable, tmp_path / "stand_in.py", "run"]


@pytest.mark.parametrize("moved_to", [None, "elsewhere"])
def test_components_follow_the_overlays_namespace(components, moved_to):
    objects = build(*components, namespace=moved_to)
    namespaced = [o for o in objects if not o["kind"].startswith(("Cluster", "Namespace"))]
    subjects = [subject for obj in objects for subject in obj.get("subjects", [])]

    assert {obj["metadata"]["namespace"] for obj in namespaced} == {moved_to or NAMESPACE}
    assert [subject["namespace"] for subject in subjects] == [moved_to or NAMESPACE] * 4


@pytest.mark.expects_forbidden
async def test_the_service_has_its_components_rights_alone(plane, start_service, components):
    service = await start_service(*components, start=False)
    mark = plane.audit.mark()

    async with Kube(plane, token=service.token) as own:
        assert await own.list("Node") == []
        for api, kind in (("v1", "ConfigMap"), ("coordination.k8s.io/v1", "Lease")):
            metadata = {"name": "x", "namespace": NAMESPACE}
            await own.create({"apiVersion": api, "kind": kind, "metadata": metadata})
        with pytest.raises(KubeError):
            await own.list("ConfigMap", "default")

    assert [(e.verb, e.resource) for e in service.writes(mark)] == [("create", "configmaps")]
    assert [(e.verb, e.namespace) for e in start_service.forbidden()] == [("list", "default")]


async def test_the_environment_is_the_manifests_and_the_tests(
    start_service, components, command, monkeypatch
):
    monkeypatch.setenv("HCLOUD_TOKEN", "the developer's own")
    changes = {"SWITCH_configmaps": "false", "HCLOUD_ENDPOINT": None}
    service = await start_service(*components, env=changes, command=command, start=False)

    result = await service.cli("status", "-o", "json", stdin="hello")

    assert (result.code, result.stderr) == (4, "")
    seen = result.json()
    assert (seen["arguments"], seen["stdin"]) == (["status", "-o", "json"], "hello")
    assert (seen["env"]["SWITCH_nodes"], seen["env"]["SWITCH_configmaps"]) == ("true", "false")
    assert "HCLOUD_TOKEN" not in seen["env"]
    hetzner = urlsplit(seen["env"]["HCLOUD_ENDPOINT"])
    assert hetzner.hostname == "127.0.0.1"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((hetzner.hostname, hetzner.port))


async def test_a_restart_frees_the_lease_and_keeps_the_log(kube, start_service, command):
    service = await start_service(command=command)
    first = service.pid
    metadata = {"name": "reconciler", "namespace": NAMESPACE}
    await kube.create(
        {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}
    )

    await service.restart()

    assert await kube.get("Lease", "reconciler", NAMESPACE) is None
    assert [line["pid"] for line in service.logs(event="started")] == [first, service.pid]
    if sys.platform == "linux":
        assert 2**20 < service.rss() < 2**30
        assert service.cpu_seconds() > 0
    assert await service.stop() == 7


async def test_it_is_idle_only_as_the_leader_with_no_work(start_service, command, tmp_path):
    service = await start_service(command=command)
    await service.idle()

    depths = 'workqueue_depth{name="a"} 2\nworkqueue_depth{name="b"} 3\n'
    for metrics, complaint in (("", "not the leader"), (LEADS + depths, "'workqueue_depth': 5")):
        (tmp_path / "metrics").write_text(metrics)
        with pytest.raises(AssertionError, match=complaint):
            await service.idle(timeout=0)
    assert await service.metric("workqueue_depth", name="b") == 3


async def test_a_service_that_exits_at_once_shows_why(start_service):
    with pytest.raises(StartError, match="exited with 1:\nwrong setting"):
        await start_service(command=[sys.executable, "-c", "exit('wrong setting')"])
