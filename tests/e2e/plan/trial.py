"""Plans an edit, applies it with the real kubectl, lets the service settle, and compares."""

import asyncio
import copy
import json
import random
import signal
from collections import Counter

import yaml

from fakes.waiting import eventually
from tests.e2e.plan import forked
from tests.e2e.viewer import USER, viewer_token

STYLES = {
    "client": [["--server-side=false"]],
    "server": [["--server-side"]],
    "flux": [["--server-side", "--field-manager=kustomize-controller", "--force-conflicts"]],
}
STYLES["mixed"] = [*STYLES["client"], ["--server-side", "--force-conflicts"]]
FLUX = "kustomize.toolkit.fluxcd.io/"
MARKS = [
    (FLUX + "prune", "Disabled"),
    (FLUX + "reconcile", "disabled"),
    (FLUX + "ssa", "ignore"),
    (FLUX + "ssa", "IfNotPresent"),
    ("argocd.argoproj.io/sync-options", "Prune=false"),
    ("helm.sh/resource-policy", "keep"),
]
STYLES["argo"] = [["--server-side", "--field-manager=argocd-controller", "--force-conflicts"]]
# kubectl stands in for the tools, so these say which marks make each leave an object alone.
IGNORED_BY = {"flux": MARKS[1:3]}
CREATED_ONCE_BY = {"flux": MARKS[3:4]}
KEPT_BY = {"flux": MARKS[:3], "argo": MARKS[4:5]}
TRACKING = {
    "flux": ("labels", {FLUX + "name": "fleet"}),
    "argo": ("annotations", {"argocd.argoproj.io/tracking-id": "fleet:"}),
}
LASTING = ("invalid", "refused", "held", "paused", "warning")


def name_of(obj):
    return obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"]


def subject(finding):
    return finding["kind"], finding["namespace"], finding["name"]


def applies(plan):
    return {each["apply"] for each in plan["objects"]}


def lasting(findings):
    """But for `PodsPending`, which comes with time and not with an edit."""
    found = (f for f in findings if f["state"] in LASTING and f["reason"] != "PodsPending")
    return {(subject(f), f["state"], f["reason"]) for f in found}


class Trial:
    def __init__(self, world, service, style, folder):
        self.world, self.service, self.style, self.folder = world, service, style, folder
        self.kube, self.plane = world.kube, world.kube.plane
        self.chosen = random.Random(f"{type(world).__name__} {style} {world.seed}")
        self.marking = random.Random(f"marks {type(world).__name__} {style} {world.seed}")
        self.tally, self.unknowns = Counter(), Counter()
        self.not_compared = 0
        self.repository = {name_of(each): each for each in world.initial()}

    async def begin(self):
        tokens = {"viewer": await viewer_token(self.kube), "admin": self.plane.token}
        self.envs = {
            role: self.service.env | {"KUBECONFIG": str(self.plane.kubeconfig(token=token))}
            for role, token in tokens.items()
        }
        assert await self.apply(self.repository, STYLES[self.style][0]) == ""
        self.standing = await self.settle()

    async def try_each_mark(self):
        """Mark an object and delete it from the files, which generated edits seldom do in a row."""
        original = self.world.initial()[1]
        name = name_of(original)
        for key, value in MARKS if self.style in KEPT_BY else MARKS[:1]:
            # A name of its own, since an object that is kept would outlive its turn.
            name = (*name[:2], f"marked-{MARKS.index((key, value))}")
            marked = copy.deepcopy(original)
            marked["metadata"] |= {"name": name[2], "annotations": {key: value}}
            assert (
                await self.apply(
                    {**self.repository, name: marked}, STYLES[self.style][0], force=True
                )
                == ""
            )
            others = dict(self.repository)
            self.repository[name] = marked
            self.standing = await self.settle()
            await self.step((others, f"{name}, marked {key}: {value}, is deleted"))

    async def step(self, chosen_edit=None):
        edited, told = chosen_edit or self.edit()
        flags, role = (
            self.chosen.choice(STYLES[self.style]),
            self.chosen.choice(["viewer", "admin"]),
        )
        given = flags if self.style == "mixed" or self.chosen.random() < 0.5 else []
        before = await self.world.state()
        result = await self.plan(edited, role, given)
        story = (
            f"{told}, as {role} with {given}, applied with {flags}:\n{result.stdout}{result.stderr}"
        )

        # It is stopped meanwhile, so that what kubectl changes is told from what it does.
        self.service.signal(signal.SIGSTOP)
        try:
            if refusal := await self.apply(edited, flags):
                await self.apply(self.repository, flags)
            applied = await self.world.state()
        finally:
            self.service.signal(signal.SIGCONT)
        standing = await self.settle()
        after = await self.world.state()

        self.tally["edits"] += 1
        plan = result.json() if result.stdout else None
        unknown = [each for each in plan["findings"] if each["state"] == "unknown"] if plan else []
        self.unknowns.update({each["reason"] for each in unknown})
        # That a viewer cannot see which Secrets a teardown deletes excuses nothing else.
        if any(each["kind"] != "Secret" for each in unknown):
            self.tally["unknown"] += 1
            self.not_compared += 1
        elif plan and "conflict" in refusal and not given and "client-side" in applies(plan):
            # Nothing showed that the apply is server-side, and the plan said what it assumed.
            self.tally["not asked"] += 1
        elif refusal and plan:
            assert self.world.only_the_server_knows(refusal), f"{story}\nkubectl: {refusal}"
            assert any("were not asked" in note for note in plan["notes"]), story
            self.tally["not asked"] += 1
        elif plan is None:
            assert (result.code, bool(refusal)) == (2, True), story
            assert "Traceback" not in result.stderr, story
            self.tally["refused"] += 1
        else:
            spared = {subject(e) for e in plan["objects"] if e["action"] in ("kept", "ignored")}
            assert spared == self.spared & set(map(subject, plan["objects"])), story
            real = self.world.effects(before, applied, after, self.direct)
            self.compare(plan, real, standing, after.keys() & before.keys() | edited.keys(), story)
            self.tally["unknown" if unknown else "effects" if result.code else "no effect"] += 1
        self.repository = self.repository if refusal else edited
        self.standing = standing

    def edit(self):
        while True:
            edited = copy.deepcopy(self.repository)
            told = self.world.edit(edited, self.chosen)
            if edited and edited != self.repository:
                told += self.mark(edited)
                return edited, told

    def mark(self, edited):
        """Now and then, give any tool's mark to an object, or take all of them off it."""
        changed = [name for name, each in edited.items() if each != self.repository.get(name)]
        name = self.marking.choice(
            changed if changed and self.marking.random() < 0.5 else [*edited]
        )
        # The plan reads no Secret, so it does not know who applies one.
        if self.marking.random() < 0.5 or name[0] == "Secret":
            return ""
        metadata, keys = edited[name]["metadata"], dict(MARKS)
        others = {k: v for k, v in metadata.get("annotations", {}).items() if k not in keys}
        marks = dict(self.marking.sample(MARKS, self.marking.randrange(3)))
        metadata["annotations"] = others | marks
        if not metadata["annotations"]:
            del metadata["annotations"]
        return f", and {name} gets the marks {marks}"

    def has(self, obj, marks_by_style):
        found = obj["metadata"].get("annotations", {}).items() if obj else ()
        return any(each in found for each in marks_by_style.get(self.style, ()))

    def tracked(self, obj):
        """With the mark that the tool adds to all that it applies."""
        if self.style not in TRACKING:
            return obj
        part, mark = TRACKING[self.style]
        return obj | {"metadata": obj["metadata"] | {part: obj["metadata"].get(part, {}) | mark}}

    async def is_applied(self, name, obj):
        live = await self.kube.get(name[0], name[2], name[1])
        ignored = self.has(obj, IGNORED_BY) or self.has(live, IGNORED_BY)
        return not (ignored or (live and self.has(obj, CREATED_ONCE_BY)))

    async def plan(self, edited, role, flags):
        for name, objects in (("base", self.repository), ("new", edited)):
            (self.folder / f"{name}.yaml").write_text(yaml.safe_dump_all(objects.values()))
        files = ("-f", self.folder / "new.yaml", "--base", self.folder / "base.yaml")
        mark = self.plane.audit.mark()
        result = await forked.run(self.envs[role], "plan", *files, *flags, "-o", "json")
        writes = self.plane.audit.since(mark, user={"viewer": USER}.get(role, role), writes=True)
        writes = [each for each in writes if not each.resource.endswith("accessreviews")]
        assert [each for each in writes if role == "viewer" or not each.dry_run] == []
        self.tally["dry runs"] += len(writes)
        return result

    async def apply(self, objects, flags, *, force=False):
        """Returns what kubectl says if it refuses. `force` also creates what a mark would skip."""
        applied = {
            name: e
            for name, e in objects.items()
            if (force and name not in self.repository) or await self.is_applied(name, e)
        }
        live = {
            n: await self.kube.get(n[0], n[2], n[1])
            for n in objects.keys() ^ self.repository.keys()
        }
        left = self.repository.keys() - objects.keys()
        gone = [self.repository[name] for name in left if not self.has(live[name], KEPT_BY)]
        self.spared = (objects.keys() - applied.keys()) | (left - set(map(name_of, gone)))
        self.tally["left by a mark"] += len(self.spared)
        self.direct = {name for name in live if name in applied and not live[name]} | {
            *map(name_of, gone)
        }
        try:
            if text := yaml.safe_dump_all(map(self.tracked, applied.values())):
                await asyncio.to_thread(self.plane.kubectl, "apply", "-f", "-", *flags, stdin=text)
        except RuntimeError as refusal:
            for kind, namespace, name in self.direct - left:
                await self.kube.delete(kind, name, namespace)
            return str(refusal)
        if gone:
            arguments = ("delete", "--wait=false", "--ignore-not-found", "-f", "-")
            await asyncio.to_thread(self.plane.kubectl, *arguments, stdin=yaml.safe_dump_all(gone))
        return ""

    async def settle(self):
        await self.world.noticed()

        async def at_rest():
            state = await self.world.state()
            await self.service.idle()
            assert await self.world.is_quiet()
            result = await forked.run(self.envs["viewer"], "status", "-o", "json")
            found = [f for feature in result.json()["features"] for f in feature["findings"]]
            assert not [f for f in found if self.world.is_passing(f, found)], found
            assert state == await self.world.state()
            return [found]

        return (await eventually(at_rest, 120))[0]

    def compare(self, plan, real, standing, known, story):
        story += f"\nstatus: {json.dumps(standing)}"
        said = self.world.predicted(plan["findings"])
        # An earlier edit began these deletions. A drain ends whenever the scheduler finds room.
        leaving = [f for f in self.standing if f["reason"] in ("Draining", "Terminating")]
        begun = self.world.predicted(leaving)
        assert not real - said - begun, f"missed {real - said - begun}: {story}"
        blocked = self.world.predicted(standing)
        assert not said - real - blocked, f"invented {said - real - blocked}: {story}"

        then, now = lasting(self.standing), lasting(standing)
        brought, cleared = lasting(plan["findings"]), lasting(plan["cleared"])
        going = {subject(f) for f in plan["findings"] if f["effect"] in ("delete", "replace")}
        # A pod that one node gives up can use up the budget that the next node needs.
        later = {(each, "held", "PodDisruptionBudget") for each in going}
        missed = {each for each in now - then - brought - later if each[0] in known}
        assert not missed, f"missed the findings {missed}: {story}"
        invented = {each for each in brought - now if each[0] in known and each[0] not in going}
        assert not invented | (cleared & now), f"invented {invented | (cleared & now)}: {story}"
        topics = {(subject(f), f["reason"]) for f in (*plan["findings"], *plan["cleared"])}
        ended = {
            each for each in then - now if (each[0], each[2]) not in topics and each[0] not in going
        }
        assert not ended, f"missed the end of {ended}: {story}"
