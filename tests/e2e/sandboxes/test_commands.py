import json
from collections import Counter

from fakes.cluster.install import MANIFESTS, create_namespace
from fakes.waiting import eventually
from tests.e2e.sandboxes.builders import (
    POOL_ALLOCATION,
    Site,
    conditions,
    findings,
    pool,
    sandbox,
    template,
)
from tests.e2e.viewer import checker_token, stored_by_viewer, viewer_token


async def test_exactly_what_plan_predicts_changes(plane, kube, site, start_service, tmp_path):
    here = site.namespace
    pools = {
        "rolled": pool("rolled", here, buffer=(3, 3)),
        "shrunk": pool("shrunk", here, buffer=(3, 3)),
        "lender": pool("lender", here, buffer=(0, 0)),
        "same": pool("same", here, buffer=(1, 1)),
    }
    sandboxes = [sandbox("moved", here, "rolled"), sandbox("detached", here, "lender")]
    for obj in (*pools.values(), *sandboxes):
        await kube.create(obj)
    service = await start_service("sandboxes")
    await site.running("moved")
    (lent,) = await site.running("detached")
    for name, counts in {"rolled": (3, 1), "shrunk": (3,), "lender": (0, 1), "same": (1,)}.items():
        await site.warm(name, *counts)
    await service.idle()

    edits = [
        pool("rolled", here, buffer=(3, 3), template=template("shell:2")),
        pool("shrunk", here, buffer=(1, 1)),
        pool("new", here, buffer=(1, 1), template=template("gpu:1")),
        pools["same"],
        sandbox("moved", here, "same"),
        sandbox("detached", here, poolRef="", template=template()),
        sandbox("any", here, "*", replicas=2, template=template("gpu:1")),
    ]
    file = tmp_path / "edits.json"
    file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": edits}))
    token, mark = await viewer_token(kube), plane.audit.mark()
    result = await service.cli("plan", "-f", file, "-o", "json", token=token)
    assert result.code == 1, result
    assert stored_by_viewer(plane, mark) == service.writes(mark) == []
    found = result.json()["findings"]
    assert [(f["name"], f["reason"]) for f in found if not f["effect"]] == [
        ("moved", "PoolRefUpdateRejected")
    ]
    pods = Counter(
        (f["effect"], f["name"]) for f in found if f["kind"] == "Pod" for _ in range(f["count"])
    )
    assert pods["delete", lent] == pods["create", "detached-0"] == 1
    assert (pods["create", "rolled-*"], pods["create", "new-*"], pods.total()) == (3, 3, 13)

    plane.kubectl("apply", "-f", file)
    await site.running("any", 2)
    await site.until("detached", lambda s: not s["metadata"].get("finalizers"), ready=1)
    await site.until("moved", lambda s: "PoolRefUpdateRejected" in conditions(s))
    await site.warm("rolled", 3, 1, updated=3)
    for name, counts in {"shrunk": (1,), "new": (1, 2), "lender": (0,)}.items():
        await site.warm(name, *counts)
    await service.idle()

    def as_planned(write):
        generated = write.verb == "create" and write.name != "detached-0"
        return write.verb, f"{write.name[:-5]}*" if generated else write.name

    done = [w for w in service.writes(mark) if w.code < 300 and not w.subresource]
    unmarked = (w for w in done if w.resource == "pods" and w.verb != "patch")
    assert Counter(map(as_planned, unmarked)) == pods
    assert {w.name for w in done if w.resource not in ("pods", "events")} == {
        f["name"] for f in found if f["effect"] and f["kind"] != "Pod"
    }

    # Applying it again would only put the `*` back over the chosen Pool.
    again = (await service.cli("plan", "-f", file, "-o", "json", token=token)).json()["findings"]
    assert [(f["name"], f["reason"]) for f in again] == [("any", "PoolRefUpdateRejected")]
    assert await findings(service, token=token) == {("moved", "PoolRefUpdateRejected")}
    checked = await service.cli("check", token=await checker_token(kube))
    assert "batchsandboxes" in checked.stdout, checked
    assert stored_by_viewer(plane, mark) == []


async def test_a_dry_run_writes_nothing_and_release_lists_what_needs_a_successor(
    plane, kube, kubelet, site, start_service
):
    example = Site(kube, "default")
    plane.kubectl("apply", "-f", MANIFESTS / "examples" / "sandboxes.yaml")
    mark = plane.audit.mark()
    service = await start_service("sandboxes", env={"RECONCILER_DRY_RUN": "true"})
    await eventually(lambda: service.logs(event="finding", reason="PoolPodMissing"))
    assert await findings(service) == {
        ("shells-*", "PoolPodMissing"),
        ("shells", "StatusOutdated"),
        ("experiment", "PoolWarming"),
    }
    assert plane.audit.since(mark, user=service.user, writes=True) == []

    elsewhere = Site(kube, await create_namespace(kube))
    await elsewhere.add_pool("ignored")
    service.env |= {"RECONCILER_DRY_RUN": "false", "RECONCILER_SANDBOXES_NAMESPACES": "default"}
    await service.restart()
    held = await example.running("experiment", 2)
    await example.marked("experiment")
    assert await service.stop() == 0
    assert "status" not in await elsewhere.get("ignored", "Pool")

    await example.delete("experiment")
    mark = plane.audit.mark()
    result = await service.cli("release", "--feature", "sandboxes")
    assert POOL_ALLOCATION in result.stdout, result
    assert "experiment" in result.stdout
    written = {w.name for w in service.writes(mark) if w.resource != "selfsubjectaccessreviews"}
    assert written == set(held)
    assert set(held) <= (await example.pods()).keys()
