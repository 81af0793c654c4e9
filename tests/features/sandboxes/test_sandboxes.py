import hashlib
from datetime import timedelta

import pytest

from reconciler.features.sandboxes import templates
from reconciler.features.sandboxes.sandbox import crashes, pause, status
from reconciler.features.sandboxes.sandbox.pause import Action, PauseInputs
from reconciler.features.sandboxes.sandbox.status import TaskReport, Transition
from reconciler.features.sandboxes.snapshot import jobs
from reconciler.features.sandboxes.tasks import processes, results
from reconciler.features.sandboxes.tasks.results import TaskState
from reconciler.features.sandboxes.views import InvalidSpec
from reconciler.turns import at_once
from tests.e2e.sandboxes.builders import task, template
from tests.features.sandboxes.objects import NOW, pod, sandbox, settings, snapshot

WITH_REGISTRY = settings(SNAPSHOT_REGISTRY="r.test/x/")
ACCEPTED = TaskReport()


def container(state, **how):
    statuses = {how.pop("list", "containerStatuses"): [{"name": "sandbox", "state": state}]}
    return pod(ready=False, status=statuses | how.pop("status", {}), **how)


CRASHED = {"terminated": {"exitCode": 1}}
STUCK = container({"waiting": {"reason": "CrashLoopBackOff"}})
FAILED = {"phase": "Failed"}


def next_status(box, pods, report=ACCEPTED, notes=(), now=NOW):
    return status.next_status(box, pods, Transition(), report, notes, now)


@pytest.mark.parametrize(
    ("before", "pods", "phase", "reason"),
    [
        ("", [pod(ready=False)], "Pending", "Creating"),
        ("", [pod(), pod("q", ready=False)], "Succeed", "PodsReady"),
        ("Succeed", [], "Pending", "Creating"),
        ("Pending", [STUCK], "Pending", "Creating"),
        ("Succeed", [STUCK], "Failed", "CrashLoopBackOff"),
        ("Pending", [pod(status=FAILED)], "Failed", "PodFailed"),
        ("Pausing", [container(CRASHED, status=FAILED)], "Failed", "ContainerFailed"),
        (
            "",
            [container(CRASHED, status=FAILED, list="initContainerStatuses")],
            "Failed",
            "InitContainerFailed",
        ),
        ("", [container(CRASHED, spec={"restartPolicy": "Never"})], "Failed", "ContainerFailed"),
        ("", [container(CRASHED)], "Pending", "Creating"),
        ("Succeed", [pod(status=FAILED, deletionTimestamp=NOW.isoformat())], "Pending", "Creating"),
        ("Failed", [pod()], "Failed", None),
    ],
)
def test_the_phase(before, pods, phase, reason):
    found = next_status(sandbox(status={"phase": before}), pods)
    assert found["phase"] == phase
    assert [each["reason"] for each in found["conditions"]] == ([reason] if reason else [])


def restarted(name, at, ready=True):
    last = {"terminated": {"exitCode": 137, "finishedAt": at.isoformat()}}
    statuses = [{"name": "sandbox", "restartCount": 2, "lastState": last}]
    return pod(name, ready=ready, status={"containerStatuses": statuses})


@pytest.mark.parametrize(
    ("stored", "pods", "phase", "reason"),
    [
        ("CrashLoopBackOff", [pod()], "Succeed", "PodsReady"),
        ("ErrImagePull", [pod(), pod("q", ready=False)], "Succeed", "PodsReady"),
        ("CrashLoopBackOff", [], "Failed", "CrashLoopBackOff"),
        ("ErrImagePull", [pod("q"), STUCK], "Failed", "ErrImagePull"),
        ("CrashLoopBackOff", [pod(), restarted("q", NOW, False)], "Failed", "CrashLoopBackOff"),
        ("CrashLoopBackOff", [STUCK, pod("q", status=FAILED)], "Failed", "PodFailed"),
        ("ContainerFailed", [pod()], "Failed", "ContainerFailed"),
    ],
)
def test_failed_is_final_only_after_a_terminal_failure(stored, pods, phase, reason):
    failure = {"type": "PodFailed", "status": "True", "reason": stored}
    found = next_status(sandbox(status={"phase": "Failed", "conditions": [failure]}), pods)
    assert (found["phase"], [each["reason"] for each in found["conditions"]]) == (phase, [reason])


def test_a_crash_loop_does_not_fail_a_sandbox_that_has_been_saved():
    box = sandbox(status={"phase": "Pausing"})
    found = status.next_status(box, [STUCK], Transition("Paused"), ACCEPTED, (), NOW)
    assert found["phase"] == "Paused"


@pytest.mark.parametrize(
    ("noted", "days", "reported"),
    [("", 1, "2 restarts"), ({"p": 1}, 1, "1 restart"), ({"p": 2}, 1, ""), ("[", -1, "")],
)
def test_restarts_count_from_the_allocation(noted, days, reported):
    box = sandbox(annotations={"reconciler.internal/earlier-restarts": noted})
    found = crashes.since_allocation(box, [restarted("p", NOW + timedelta(days=days))])
    assert "".join(each.message.partition(" in ")[0] for each in found) == reported


@pytest.mark.parametrize(
    ("lifecycle", "seconds"),
    [
        (None, 0),
        ({"postStop": {"timeoutSeconds": 9}}, 0),
        ({"preStart": {"timeoutSeconds": 30}}, 30),
        *(({"preStart": {"timeoutSeconds": unset}}, 1800) for unset in (None, 0, -1)),
    ],
)
def test_how_long_a_hook_is_waited_for(lifecycle, seconds):
    assert processes.hook_seconds({"lifecycle": lifecycle}) == seconds


def test_a_new_sandbox_gets_a_status_only_with_something_to_report():
    assert next_status(sandbox(), []) is None
    noted = next_status(sandbox(), [], notes=[status.condition("PoolAllocationPending", "r", "m")])
    assert noted.items() >= {"phase": "Pending", "replicas": 0, "taskUnknown": 0}.items()
    assert next_status(sandbox(), [pod()], TaskReport(accepted=False))["phase"] == "Pending"


def test_a_conditions_time_moves_only_with_its_reason_or_message():
    def note(message):
        return [status.condition("PoolRefUpdateRejected", "r", message)]

    first = next_status(sandbox(), [pod()], notes=note("one"))
    first["conditions"].append({"type": "Theirs", "status": "False"})
    box, later = sandbox(status=first), NOW + timedelta(days=1)
    assert next_status(box, [pod()], notes=note("one"), now=later) == first
    changed = next_status(box, [pod()], notes=note("two"), now=later)["conditions"]
    assert [each.get("lastTransitionTime", "")[8:10] for each in changed] == ["01", "02", ""]
    assert [each["type"] for each in next_status(box, [pod()])["conditions"]] == ["Ready", "Theirs"]


@pytest.mark.parametrize(
    ("states", "released", "stored", "counters"),
    [
        ([TaskState.RUNNING], 0, {}, {"taskRunning": 1, "taskPending": 2}),
        ([None, None, None], 0, {"taskRunning": 2}, {"taskRunning": 2, "taskUnknown": 1}),
        (
            [TaskState.FAILED],
            2,
            {"taskFailed": 2, "taskSucceed": 1},
            {"taskFailed": 2, "taskSucceed": 1},
        ),
        ([], 3, {"taskRunning": 3}, {"taskUnknown": 3}),
    ],
)
def test_three_tasks_are_counted(states, released, stored, counters):
    assert {k: v for k, v in results.tally(states, released, 3, stored).items() if v} == counters


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"taskTemplate": "run"}, "taskTemplate must be an object"),
        ({"taskTemplate": {"spec": {}}}, "process"),
        ({"taskTemplate": task(lifecycle={"preStart": {"timeoutSeconds": "5"}})}, "preStart"),
        ({"taskTemplate": task("a", 1)}, r"command\[1\]"),
        ({"taskTemplate": task(), "shardTaskPatches": {}}, "must be a list"),
        (
            {"taskTemplate": task(), "shardTaskPatches": [{"spec": {"process": {"env": [{}]}}}]},
            "needs name",
        ),
        ({"shardPatches": [1]}, r"shardPatches\[0\] must be an object"),
        ({"shardPatches": [{"spec": None}]}, r"shardPatches\[0\] gives no valid"),
        ({"shardPatches": [{"$patch": "merge"}]}, "replace or delete"),
        ({"shardPatches": [{"spec": {"$setElementOrder/containers": []}}]}, "not supported"),
        ({"shardPatches": [{"spec": {"tolerations": [{"$patch": "replace"}]}}]}, "replaced whole"),
        ({"shardPatches": [{"metadata": {"labels": {"n": 1}}}]}, "labels"),
    ],
)
def test_a_bad_template_or_patch_is_named(how, cause):
    check = processes.check if "taskTemplate" in how else templates.check_replicas
    with pytest.raises(InvalidSpec, match=cause):
        at_once(check(sandbox(template=template(), **how)))


def step(phase, asked, saved=None, pods=None, facts=None, **how):
    stored = {"phase": phase, "pauseObservedGeneration": 1}
    given = {"pool": "", "template": template(), "metadata": {"generation": 2}} | how
    box = sandbox(status=stored, pause=asked, **given)
    known = PauseInputs([pod()] if pods is None else pods, saved, WITH_REGISTRY)._replace(
        **facts or {}
    )
    action, transition = pause.decide(box, known)
    return (
        action,
        transition.phase,
        transition.acknowledge,
        [each.reason for each in transition.add],
    )


ACKNOWLEDGED = (Action.NONE, None, True, [])
GOES_ON = (Action.NONE, None, False, [])
SAVED = snapshot("Succeed")
BRAKE = {"reconciler.internal/paused": "true"}


def refused(reason, phase=None):
    return Action.NONE, phase, True, [reason]


@pytest.mark.parametrize(
    ("taken", "expected"),
    [
        *((step(phase, None), ACKNOWLEDGED) for phase in ("", "Succeed", "Paused", "Failed")),
        *((step(phase, False), ACKNOWLEDGED) for phase in ("", "Pending", "Succeed", "Failed")),
        *((step(phase, True), refused("SandboxNotRunning")) for phase in ("", "Pending", "Failed")),
        (step("Succeed", True), (Action.NONE, "Pausing", True, [])),
        (step("Succeed", True, metadata={"generation": 1}), ACKNOWLEDGED),
        (step("Pending", True, replicas=2), refused("UnsupportedReplicas")),
        (step("Succeed", True, facts={"settings": settings()}), refused("RegistryNotConfigured")),
        (step("Succeed", True, facts={"crd_installed": False}), refused("SnapshotCRDMissing")),
        (step("Succeed", True, name="x" * 50), refused("NameTooLong")),
        (step("Succeed", True, snapshot("Succeed", owned=False)), refused("SnapshotNameTaken")),
        (step("Succeed", True, snapshot("Failed")), (Action.DELETE_SNAPSHOT, None, False, [])),
        (step("Succeed", None, SAVED), (Action.DELETE_SNAPSHOT, None, True, [])),
        (step("Succeed", None, snapshot("Succeed", owned=False)), ACKNOWLEDGED),
        (step("Pausing", True), (Action.TAKE_SNAPSHOT, None, False, [])),
        *((step("Pausing", p, snapshot("Committing")), GOES_ON) for p in (True, False, None)),
        (step("Pausing", True, SAVED, pool="a"), (Action.DETACH, None, False, [])),
        (step("Pausing", True, SAVED), (Action.DELETE_PODS, "Paused", True, [])),
        (step("Pausing", False, SAVED), (Action.DELETE_PODS, "Paused", False, [])),
        (step("Pausing", True, snapshot("Failed")), refused("SnapshotFailed", "Succeed")),
        (step("Pausing", True, snapshot("Failed"), []), refused("PodNotFound", "Failed")),
        (step("Pausing", True, None, [], record={"pods": ["p"]}), refused("PodNotFound", "Failed")),
        (step("Pausing", True, SAVED, [pod(annotations=BRAKE)]), GOES_ON),
        (step("Failed", False, SAVED, [pod(annotations=BRAKE)]), GOES_ON),
        (step("Succeed", None, snapshot("Succeed", annotations=BRAKE)), GOES_ON),
        (step("Paused", True, SAVED), ACKNOWLEDGED),
        (step("Paused", False), (Action.NONE, "Resuming", True, [])),
        (step("Failed", False, SAVED), (Action.DELETE_PODS, "Resuming", True, [])),
        (step("Resuming", False, SAVED, []), (Action.RESTORE, None, False, [])),
        (
            step("Resuming", False, SAVED, facts={"task_accepted": False}),
            (Action.RESTORE, None, False, []),
        ),
        (step("Resuming", False, SAVED), (Action.NONE, "Succeed", True, [])),
        (step("Resuming", True, SAVED), (Action.NONE, "Succeed", False, [])),
        (step("Resuming", False), (Action.NONE, "Succeed", True, [])),
        (step("Resuming", False, None, []), refused("SnapshotNotFound", "Paused")),
        (step("Resuming", False, snapshot("Failed"), []), refused("SnapshotNotReady", "Paused")),
        (
            step("Resuming", False, SAVED, [STUCK]),
            (Action.NONE, "Failed", True, ["CrashLoopBackOff"] * 2),
        ),
    ],
)
def test_the_pause_handshake(taken, expected):
    assert taken == expected


def provided(provider):
    return [pod(annotations={"sandbox.opensandbox.io/checkpoint-provider": provider})]


VM = snapshot("Succeed", format="qemu-v1")
PROVIDER, FORMAT = "UnsupportedCheckpointProvider", "UnsupportedSnapshotFormat"


@pytest.mark.parametrize(
    ("taken", "expected"),
    [
        (step("Succeed", True, None, provided(" RootFS")), (Action.NONE, "Pausing", True, [])),
        *((step("Succeed", True, None, provided(p)), refused(PROVIDER)) for p in ("qemu", "new")),
        (step("Pausing", True, None, provided("qemu")), refused(PROVIDER, "Succeed")),
        (step("Pausing", True, SAVED, provided("qemu")), refused(PROVIDER, "Succeed")),
        (step("Pausing", True, VM), GOES_ON),
        (step("Succeed", True, VM), refused(FORMAT)),
        (step("Succeed", None, VM), ACKNOWLEDGED),
        *((step(phase, False, VM), refused(FORMAT)) for phase in ("Paused", "Failed")),
        (step("Resuming", False, VM, []), refused(FORMAT, "Paused")),
        (step("Resuming", False, VM, [pod(ready=False)]), GOES_ON),
        (step("Resuming", False, VM), (Action.NONE, "Succeed", True, [])),
        (
            step("Paused", False, snapshot("Succeed", format="rootfs-v1")),
            (Action.NONE, "Resuming", True, []),
        ),
    ],
)
def test_other_providers_and_formats_lose_nothing(taken, expected):
    assert taken == expected


IMAGES = [{"containerName": "sandbox", "imageUri": "r.test/s:1", "imageDigest": "sha256:0"}]


def test_a_resume_rewrites_images_once():
    def shard(image):
        return [{"spec": {"containers": [{"name": "sandbox", "image": image}]}}]

    saved = snapshot("Succeed", containers=IMAGES)
    box = sandbox(template=template("old", "side"), shardPatches=shard("other"))
    patch = pause.restore(box, saved, "pull")
    spec = patch["template"]["spec"]
    assert [each["image"] for each in spec["containers"]] == ["r.test/s:1", "old"]
    assert spec["imagePullSecrets"] == [{"name": "pull"}]
    assert (patch["shardPatches"], patch.pop("poolRef")) == (shard("r.test/s:1"), None)
    assert pause.restore(sandbox(pool="", **patch), saved, "pull") == {}


@pytest.mark.parametrize(
    ("name", "owned", "tag"),
    [
        ("s-pause", True, "gen1"),
        ("osb-snap-" + "0f" * 16, False, "0f" * 16),
        ("mine", False, hashlib.sha256(b"mine").hexdigest()[:32]),
    ],
)
def test_image_tags(name, owned, tag):
    (image,) = jobs.images(snapshot("", name, owned), sandbox(), pod(), WITH_REGISTRY)
    assert image.image_uri == f"r.test/x/s-sandbox:snap-{tag}-uid-{name}"


def test_the_commit_job():
    given = settings(
        SNAPSHOT_REGISTRY_INSECURE="true",
        SNAPSHOT_PUSH_SECRET="push",
        COMMITTER_PULL_SECRET="pull",
        CONTAINERD_SOCKET="/run/k3s.sock",
    )
    job = jobs.commit(snapshot("Pending", containers=IMAGES, sourceNodeName="n"), pod(), given)
    spec = job["spec"].pop("template")["spec"]
    (commit,) = spec["containers"]
    limits = {"backoffLimit": 3, "activeDeadlineSeconds": 600, "ttlSecondsAfterFinished": 300}
    assert (job["metadata"]["name"], job["spec"]) == ("s-pause-commit", limits)
    assert (spec["nodeName"], spec["imagePullSecrets"]) == ("n", [{"name": "pull"}])
    assert commit["image"] == "opensandbox/image-committer:v0.1.1"
    assert commit["args"] == ["p", "default", "sandbox:r.test/s:1"]
    assert {each["name"]: each["value"] for each in commit["env"]} == {
        "CONTAINERD_SOCKET": "/var/run/containerd/containerd.sock",
        "SOURCE_POD_UID": "uid-p",
        "SNAPSHOT_REGISTRY_INSECURE": "true",
    }
    assert {each["name"]: each["mountPath"] for each in commit["volumeMounts"]} == {
        "containerd-sock": "/var/run/containerd/containerd.sock",
        "containerd-fifo": "/run/containerd/fifo",
        "registry-creds": "/var/run/opensandbox/registry",
    }
    assert spec["volumes"][0]["hostPath"] == {"path": "/run/k3s.sock"}
