import pytest

from fakes.cluster.install import create_namespace
from fakes.sandboxes.job_runner import digest
from fakes.waiting import eventually
from tests.e2e.sandboxes.builders import (
    API,
    ENDPOINTS,
    REGISTRY,
    STATUS,
    TASK_CLEANUP,
    WITH_SNAPSHOTS,
    Site,
    annotation,
    conditions,
    findings,
    name_of,
    stays_silent_across_a_restart,
    task,
    template,
)

SNAPSHOT = "SandboxSnapshot"


@pytest.fixture
def start(start_service):
    def start(**env):
        env = {f"RECONCILER_SANDBOXES_{name}": value for name, value in env.items()}
        return start_service("sandboxes", "sandboxes-snapshots", env=WITH_SNAPSHOTS | env)

    return start


async def snapshot(site, name, sandbox):
    metadata = {"name": name, "namespace": site.namespace}
    spec = {"sandboxName": sandbox}
    await site.kube.create(
        {"apiVersion": API, "kind": SNAPSHOT, "metadata": metadata, "spec": spec}
    )


async def refused(site, name, type_, reason, phase):
    def has_reason(sandbox):
        acknowledged = sandbox["status"]["pauseObservedGeneration"]
        return (conditions(sandbox)[type_]["reason"], acknowledged) == (
            reason,
            sandbox["metadata"]["generation"],
        )

    return conditions(await site.until(name, has_reason, phase=phase))[type_]["message"]


async def test_a_pooled_sandbox_pauses_and_resumes_across_restarts(
    plane, site, executors, runner, start
):
    service = await start(RESUME_PULL_SECRET="pull", SNAPSHOT_PUSH_SECRET="push")
    await site.add_pool("a", buffer=(0, 0), template=template("shell:1", "side"))
    await site.add("s", "a", taskTemplate=task(), template=template(nodeSelector={"old": "x"}))
    (pod,) = await site.running("s")
    await site.edit("s", poolRef="b")

    runner.outcome = "hang"
    await site.edit("s", pause=True)
    await site.until("s-pause", kind=SNAPSHOT, phase="Committing", sourcePodName=pod)
    assert executors[site.namespace, pod].tasks == {}
    pausing = await site.until("s", phase="Pausing")
    assert conditions(pausing)["Progressing"]["reason"] == "PauseInProgress"
    await site.warm("a", 0, 1)
    await stays_silent_across_a_restart(service, plane)
    assert ("s", "Pausing") in await findings(service)

    service.kill()
    runner.outcome = "succeed"
    await runner.run(*runner.jobs)
    await service.restart()
    paused = await site.until(
        "s", lambda s: not annotation(s, STATUS) and not annotation(s, ENDPOINTS), phase="Paused"
    )
    taken = await site.get("s-pause", SNAPSHOT)
    uid, saved = taken["metadata"]["uid"], taken["status"]["containers"]
    uris = [f"{REGISTRY}/s-{name}:snap-gen3-{uid}" for name in ("sandbox", "side")]
    assert [(c["imageUri"], c["imageDigest"]) for c in saved] == [(u, digest(u)) for u in uris]
    assert conditions(paused).keys() == {"Paused"}
    assert paused["metadata"]["finalizers"] == [TASK_CLEANUP]
    assert "poolRef" not in paused["spec"]
    kept = paused["spec"]["template"]
    assert kept["metadata"]["labels"] == {"app": "shell"}
    assert not kept["metadata"].get("annotations")
    assert not {"nodeName", "nodeSelector"} & kept["spec"].keys()
    await site.gone(pod, "Pod")
    await site.warm("a", 0)
    await stays_silent_across_a_restart(service, plane)

    await site.edit("s", pause=False)
    await site.running("s")
    resumed = await site.get("s-0", "Pod")
    assert [container["image"] for container in resumed["spec"]["containers"]] == uris
    assert resumed["spec"]["imagePullSecrets"] == [{"name": "pull"}]
    assert executors[site.namespace, "s-0"].started == ["s-0"]
    await site.gone("s-pause", SNAPSHOT)
    await site.gone("s-pause-commit", "Job")

    # Again, now in template mode, with the resume asked for before the pause is over.
    runner.outcome = "hang"
    await site.edit("s", pause=True)
    await eventually(lambda: len(runner.jobs) == 2)
    await site.edit("s", pause=False)
    runner.outcome = "garble"
    await runner.run(runner.jobs[1])
    uid = resumed["metadata"]["uid"]
    await site.until("s-0", lambda pod: pod["metadata"]["uid"] != uid, "Pod")
    await site.running("s")
    await site.remove("s")


async def test_a_failed_pause_keeps_the_pod_and_a_failed_resume_the_snapshot(
    site, executors, runner, start
):
    await start()
    await site.add_pool("a", buffer=(0, 0))
    await site.add("s", "a", taskTemplate=task())
    (pod,) = await site.running("s")
    runner.outcome = "fail"
    await site.edit("s", pause=True)
    message = await refused(site, "s", "PauseFailed", "SnapshotFailed", "Succeed")
    assert message == await site.event("s", "PauseFailed") != "snapshot failed"
    await eventually(lambda: executors[site.namespace, pod].started == ["s-0", "s-0"])
    await eventually(lambda: len(runner.jobs) == 2)
    thaw = runner.jobs[1]["spec"]["template"]["spec"]["containers"][0]
    assert name_of(runner.jobs[1]) == "s-pause-unpause"
    assert thaw["args"] == ["unpause", pod, site.namespace, "sandbox"]
    assert await site.running("s") == [pod]

    runner.outcome = "succeed"
    await site.edit("s", pause=None)
    await site.edit("s", pause=True)
    assert conditions(await site.until("s", phase="Paused")).keys() == {"Paused"}

    pushed, runner.pushed = runner.pushed, set()
    await site.edit("s", pause=False)
    assert await refused(site, "s", "ResumeFailed", "ErrImagePull", "Failed") == (
        "1/1 observed pods failed during resume; primary reason=ErrImagePull; sample pod=s-0"
    )
    runner.pushed = pushed
    await site.edit("s", pause=None)
    await site.edit("s", pause=False)
    await site.running("s")
    assert conditions(await site.get("s")).keys() == {"Ready"}

    await site.edit("s", pause=True)
    await site.until("s", phase="Paused", replicas=0)
    await site.remove("s-pause", SNAPSHOT)
    await site.edit("s", pause=False)
    await refused(site, "s", "ResumeFailed", "SnapshotNotFound", "Paused")
    await site.remove("s")


async def test_a_direct_snapshot_changes_nothing_and_outlives_its_sandbox(site, runner, start):
    await start()
    await site.add("s", template=template())
    await site.running("s")
    before = await site.get("s")
    for name, sandbox in ((f"osb-snap-{'ab' * 16}", "s"), ("s-pause", "s"), ("lost", "../x")):
        await snapshot(site, name, sandbox)
    public = await site.until(f"osb-snap-{'ab' * 16}", kind=SNAPSHOT, phase="Succeed")
    tag = f"snap-{'ab' * 16}-{public['metadata']['uid']}"
    assert public["status"]["containers"][0]["imageUri"] == f"{REGISTRY}/s-sandbox:{tag}"
    lost = await site.until("lost", kind=SNAPSHOT, phase="Failed")
    assert conditions(lost)["Failed"]["reason"] == "BatchSandboxLookupFailed"
    await site.until("s-pause", kind=SNAPSHOT, phase="Succeed")
    assert await site.get("s") == before

    await site.edit("s", pause=True)
    await refused(site, "s", "PauseFailed", "SnapshotNameTaken", "Succeed")
    await snapshot(site, "x" * 60, "s")
    long = await site.until("x" * 60, kind=SNAPSHOT, phase="Failed")
    assert conditions(long)["Failed"]["reason"] == "BuildCommitJobFailed"
    await site.remove("s")
    await site.gone("s-0", "Pod")
    assert await site.get("s-pause", SNAPSHOT)


async def test_without_a_registry_or_the_crd_a_pause_is_refused(kube, site, start_service, start):
    service = await start_service("sandboxes")
    await site.add_pool("a", buffer=(0, 0))
    await site.add("s", "a")
    held = await site.running("s")
    await site.edit("s", pause=True)
    message = await refused(site, "s", "PauseFailed", "RegistryNotConfigured", "Succeed")
    assert "RECONCILER_SANDBOXES_SNAPSHOT_REGISTRY" in message
    assert await service.stop() == 0

    crd = "sandboxsnapshots.sandbox.opensandbox.io"
    await kube.delete("CustomResourceDefinition", crd)
    await site.gone(crd, "CustomResourceDefinition")
    service = await start()
    checks = (await service.cli("check", "-o", "json", token=kube.plane.token)).json()["checks"]
    assert [each["result"] for each in checks if each["subject"] == f"CRD {crd}"] == ["warning"]
    await site.edit("s", expireTime="2999-01-01T00:00:00Z")
    await refused(site, "s", "PauseFailed", "SnapshotCRDMissing", "Succeed")
    assert await site.running("s") == held
    await site.remove("s")


async def test_no_two_snapshots_share_an_image(kube, site, runner, start):
    await start()
    images = []
    for team in (site, Site(kube, await create_namespace(kube))):
        await team.add("agent", template=template())
        await team.running("agent")
        for _ in range(2):
            await snapshot(team, "again", "agent")
            images += (await team.until("again", kind=SNAPSHOT, phase="Succeed"))["status"][
                "containers"
            ]
            await team.remove("again", SNAPSHOT)
        await team.edit("agent", pause=True)
        images += (await team.until("agent-pause", kind=SNAPSHOT, phase="Succeed"))["status"][
            "containers"
        ]
    assert len({each["imageUri"] for each in images}) == 6


async def test_a_pause_that_would_save_one_pod_of_two_is_refused(site, start):
    await start()
    await site.add_pool("a", buffer=(0, 0))
    await site.add("pooled", "a", replicas=2)
    await site.add("own", template=template(), replicas=2)
    for name in ("pooled", "own"):
        await site.running(name, 2)
        await site.edit(name, replicas=1, pause=True)
        assert "has 2" in await refused(site, name, "PauseFailed", "UnsupportedReplicas", "Succeed")
    assert len(await site.pods()) == 4
