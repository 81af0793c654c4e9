"""Objects up to the API server's size limit."""

import asyncio
import json
import random

import pytest

from reconciler.features.sandboxes import limits, specs, templates
from reconciler.features.sandboxes.preview import Preview
from reconciler.features.sandboxes.views import FINISHED_TASKS, RESTART_CONFIG
from reconciler.kube.objects import Meta
from reconciler.kube.views import ConfigMap
from reconciler.turns import at_once
from tests.e2e.isolation import sandbox_objects
from tests.e2e.isolation.sandbox_objects import INT32, env
from tests.e2e.sandboxes.builders import (
    EVICT,
    POOL_ALLOCATION,
    RELEASE,
    TASK_CLEANUP,
    task,
    template,
)
from tests.features.sandboxes.objects import NOW, pod, pool, sandbox, shown, wired
from tests.work import STALL, LineCounter

OBJECT_BYTES = 1_500_000
ANNOTATION_BYTES = 256 << 10


class Objects:
    """Each number is small, at a limit, or as large as fits."""

    def __init__(self, seed):
        self.pick = random.Random(seed).choice

    def template(self):
        count = self.pick([1, 30, 1_000, 8_000, 40_000])
        base = template()
        spec = base["spec"]
        match self.pick(["env", "containers", "requests", "affinity", "finalizers"]):
            case "env":
                spec["containers"][0]["env"] = env(count)
            case "containers":
                spec["containers"] += [{"name": f"c{n}", "image": f"{n}"} for n in range(count)]
            case "requests":
                requests = {f"r{n}": "0" for n in range(count)}
                spec["containers"][0]["resources"] = {"requests": requests}
            case "affinity":
                terms = [{"matchExpressions": [{"key": "k", "operator": "Exists"}]}] * count
                required = {"nodeSelectorTerms": terms}
                node = {"requiredDuringSchedulingIgnoredDuringExecution": required}
                spec["affinity"] = {"nodeAffinity": node}
            case "finalizers":
                base["metadata"]["finalizers"] = [f"f{n}" for n in range(count)]
        return base

    def names(self):
        return [f"{n:x}" for n in range(self.pick([1, 1, 500, 5_000, 37_000]))]

    def sandbox(self):
        pick, names = self.pick, self.names()
        count = pick([0, 3, 100, 5_000, 10_000])
        container = {"name": "sandbox", "env": env(pick([1, 1, 8_000]) if count == 3 else 1)}
        pod_patch = {"metadata": {"finalizers": ["x"]}, "spec": {"containers": [container]}}
        spec = pick(
            [
                {"template": self.template(), "shardPatches": [pod_patch] * count},
                {
                    "template": template(),
                    "taskTemplate": task(env=env(pick([1, 1_000, 8_000, 40_000]))),
                    "shardTaskPatches": [{"spec": {"process": {"env": container["env"]}}}] * count,
                },
            ]
        )
        record = compact({"pods": names, "poolRef": "p0"})
        results = {n: {"pod": "u", "task": n, "exitCode": 0} for n in range(5_000)}
        notes = pick(
            [{}, {}, {RELEASE: compact({"pods": names})}, {FINISHED_TASKS: compact(results)}]
        )
        record = pick([None, None, record, record[:-1]])
        if (
            len(compact(spec)) > OBJECT_BYTES
            or len(compact([record, notes])) > 1.3 * ANNOTATION_BYTES
        ):
            return self.sandbox()
        metadata = {"finalizers": [POOL_ALLOCATION, TASK_CLEANUP]}
        return sandbox(
            pool=pick(["", "p0", "*"]),
            replicas=pick([1, 100, 5_000, INT32]),
            record=record,
            annotations=notes,
            metadata=metadata | pick([{}, {}, {"deletionTimestamp": NOW.isoformat()}]),
            status=pick([None, {"phase": "Succeed"}]),
            **spec,
        )

    def pool(self):
        pick, low = self.pick, self.pick([0, 100, 10_000, INT32])
        if len(compact(given := self.template())) > OBJECT_BYTES:
            return self.pool()
        return pool(
            "p0",
            buffer=(low, INT32),
            size=(0, INT32),
            template=given,
            strategy=pick(["Delete", "Restart", "Noop"]),
            scaleStrategy={"maxUnavailable": pick([1, "100%", INT32])},
            annotations={RESTART_CONFIG: compact({"blacklist": self.names()})},
        )

    def all(self):
        profile = [{"name": "default", "plugins": {"predicate": ["image"] * len(self.names())}}]
        return [
            ConfigMap(Meta("pool-assign-profiles"), {"profiles": compact(profile)}),
            self.pool(),
            *(pool(f"p{n}", buffer=(0, 0)) for n in range(1, self.pick([1, 1, 1_000, 1_200]))),
            *(pod(f"{n:x}", of=("Pool", "p0")) for n in range(self.pick([0, 500]))),
            self.sandbox(),
        ]


def compact(value):
    return json.dumps(value, separators=(",", ":"))


async def longest_stretch(work):
    """The most lines that `work` runs without letting another task run."""
    running, longest = asyncio.create_task(work), 0
    while not running.done():
        with LineCounter() as stretch:
            await asyncio.sleep(0)
        longest = max(longest, stretch.lines)
    running.result()
    return longest


async def serve(objects):
    """What the service computes for these objects, with a suspension wherever it has one."""
    stores, controllers = wired(None)
    for obj in objects:
        kinds = (stores.profiles, *stores.ledger_stores)
        next(each for each in kinds if each.view is type(obj)).put(obj.key, obj)
        await asyncio.sleep(0)
    for controller in (controllers["BatchSandbox"], controllers["Pool"]):
        for key in controller.keys():  # noqa: SIM118
            controller.decide(await controller.observe(key))
            await asyncio.sleep(0)
    found = await Preview(stores, *controllers.values()).findings()
    assert not [each for each in found if each.reason == "CannotExplain"]


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 60))]
)
async def test_no_object_holds_up_the_event_loop(seed):
    assert await longest_stretch(serve(Objects(seed).all())) < STALL


@pytest.mark.slow
@pytest.mark.parametrize("deleting", [{}, {"deletionTimestamp": NOW.isoformat()}])
async def test_the_largest_sandbox_with_all_its_pods_does_not_either(deleting):
    names = [f"a-{number}" for number in range(limits.REPLICAS)]
    box = sandbox(
        record={"pods": names, "poolRef": "a"},
        replicas=len(names),
        taskTemplate=task(),
        metadata={"finalizers": [POOL_ALLOCATION, TASK_CLEANUP], **deleting},
    )
    objects = [pool(size=(0, INT32)), *map(pod, names), box]
    assert await longest_stretch(serve(objects)) < STALL


def spec_of(body):
    return {"pool": "", **{k: v for k, v in body["spec"].items() if k != "poolRef"}}


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"replicas": 5_001}, "spec.replicas is 5001, above the limit of 5000"),
        (spec_of(sandbox_objects.task_patches("", variables=1)), "shardTaskPatches is 10000"),
        (spec_of(sandbox_objects.pod_patches("", patches=2_000)), "times its template's bytes"),
        ({"template": template("x" * 300_000)}, "size in bytes of spec.template"),
        ({"shardPatches": [{"x": "x" * 300_000}]}, "size in bytes of spec.shardPatches[0]"),
        ({"taskTemplate": task("x" * 300_000)}, "size in bytes of spec.taskTemplate"),
        ({"name": "n" * 64}, "the name has 64 characters"),
    ],
)
def test_a_sandbox_beyond_a_limit_is_told_which(how, cause):
    problems = at_once(specs.check_sandbox(sandbox(**{"template": template()} | how)))
    assert cause in "".join(problems)


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"size": (10_001, INT32)}, "poolMin is 10001, above the limit of 10000"),
        ({"name": "n" * 64}, "the name has 64 characters"),
        ({"template": template() | {"metadata": {"labels": {EVICT: "false"}}}}, EVICT),
    ],
)
def test_a_pool_beyond_a_limit_is_told_which(how, cause):
    assert cause in at_once(specs.parse_pool(pool(**how))).problem


async def test_a_sandbox_beyond_the_limit_keeps_its_pod_and_asks_for_no_more():
    box = sandbox(record={"pods": ["p"], "poolRef": "a"}, replicas=INT32)
    assert await shown(pool(buffer=(0, 0)), pod(), box) == {("s", "invalid", None, "InvalidSpec")}


@pytest.mark.parametrize("pod_first", [True, False])
async def test_a_record_that_is_too_long_still_holds_its_pods(pod_first):
    box = sandbox(record={"pods": [*map(str, range(limits.REPLICAS)), "p"], "poolRef": "a"})
    objects = [pod(), box] if pod_first else [box, pod()]
    found = await shown(pool(buffer=(0, 0)), *objects)
    assert found == {("s", "invalid", None, "InvalidAllocation")}


async def test_a_spec_is_checked_once_until_it_changes(monkeypatch):
    checks, check = [], templates.check_replicas
    monkeypatch.setattr(templates, "check_replicas", lambda box: checks.append(box) or check(box))
    stores, controllers = wired(None)
    for how in ({}, {"status": {"phase": "Pending"}}, {"replicas": 2}):
        box = sandbox(pool="", template=template(), **how)
        stores.sandboxes.put(box.key, box)
        await controllers["BatchSandbox"].observe(box.key)
    assert [each.spec.replicas for each in checks] == [1, 2]


async def test_a_sandbox_that_lacks_thousands_of_pods_gets_one_line():
    stores, controllers = wired(None, sandbox(pool="", template=template(), replicas=5_000))
    (found,) = await Preview(stores, *controllers.values()).findings()
    assert (found.object.key.name, found.count, found.subject.name) == ("s-*", 5_000, "s")
