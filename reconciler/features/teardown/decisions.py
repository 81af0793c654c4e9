"""The plan of a move. It remembers nothing: the namespaces' labels say what is left to do."""

from collections.abc import Mapping, Sequence

import attrs

from reconciler.features.teardown import applying, bundle, status
from reconciler.features.teardown.bundle import Item
from reconciler.features.teardown.inventory import Stage
from reconciler.features.teardown.settings import BUNDLE
from reconciler.features.teardown.snapshot import Snapshot, invalid_target, operator_warning
from reconciler.features.teardown.status import DRAINING, INVALID_BUNDLE, TARGET_NOT_READY
from reconciler.features.teardown.steps import Apply, ConfirmNoPods, ConfirmStores, Unread
from reconciler.features.teardown.views import (
    CONTROLLERS,
    OPERATOR,
    TARGET_LABEL,
    Pod,
)
from reconciler.kube import conditions, errors, events
from reconciler.kube.conditions import Condition
from reconciler.kube.errors import Failure
from reconciler.kube.events import Event
from reconciler.kube.kinds import NAMESPACES
from reconciler.kube.manifests import BadManifest
from reconciler.kube.objects import Key, Object, Ref
from reconciler.kube.views import Namespace
from reconciler.loop.findings import Effect, Finding, State, paused
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Create, Delete, Step, Update
from reconciler.words import some

STOP_OPERATOR = f"scale {OPERATOR} to zero, and stop whatever would scale it back"
MOVE_SETTINGS = "put their effect into Hive's manifests, and remove them from the HiveConfig"

_ADVICE = {
    TARGET_NOT_READY: "provide what is missing, or put spec.targetNamespace back",
    INVALID_BUNDLE: "correct the file; nothing is deleted meanwhile",
    DRAINING: "if it stays, look at its owner, its finalizers and its node",
}
# What the status says when a step with this reason fails.
_FAILS_AS = {
    "Bundle": INVALID_BUNDLE,
    "List": status.CANNOT_LIST,
    "Target": status.CANNOT_CREATE,
    "Phase2": status.CANNOT_SCRUB,
}


def decide(snapshot: Snapshot) -> Plan:
    if snapshot.failed:
        return _record_failure(snapshot)
    config, plan = snapshot.stored.config, _decide_move(snapshot)
    if config.paused or not (ignored := status.unsupported(config)):
        return plan
    # Without a bundle, whatever deploys Hive may act on them.
    state = State.REFUSED if snapshot.settings.bundle else State.WARNING
    finding = Finding(config.ref, state, ignored.reason, ignored.message, advice=MOVE_SETTINGS)
    return attrs.evolve(plan, findings=[*plan.findings, finding])


def _decide_move(snapshot: Snapshot) -> Plan:
    config = snapshot.stored.config
    if config.paused:
        return Plan(subjects=[config])
    if warning := operator_warning(snapshot.stored.operators):
        reason, message = "HiveOperatorRunning", f"the target is {config.target}, but {warning}"
        held = Finding(config.ref, State.HELD, reason, message, advice=STOP_OPERATOR)
        return Plan(findings=[held], events=[events.warning(config, reason, warning)])
    move = _Move(snapshot)
    if why := invalid_target(config):
        move.stop(status.CANNOT_CREATE, why, State.INVALID)
    elif isinstance(snapshot.items, BadManifest):
        move.stop(INVALID_BUNDLE, str(snapshot.items), State.INVALID)
    else:
        move.lay_out(snapshot.items)
    return move.plan()


def _record_failure(snapshot: Snapshot) -> Plan:
    if (failed := failure(snapshot.failed)) is None:
        return Plan()
    config, bundled = snapshot.stored.config, snapshot.settings.bundle is not None
    return Plan(
        subjects=[config],
        steps=status.record(config, failed, snapshot.now, bundled=bundled),
        # The other reasons wait for a person, and are no error of ours.
        answers=() if failed.reason in status.ERRORS else list(snapshot.failed),
    )


def failure(failed: Mapping[Step, Failure]) -> Condition | None:
    """What to record of a pass in which these steps failed."""
    parts = []
    for step, error in failed.items():
        if isinstance(error, errors.Conflict | errors.AlreadyExists | errors.WriteRefused):
            return None
        causes = error.causes if isinstance(error, errors.ApiError) else ()
        terminating = any(cause.reason == "NamespaceTerminating" for cause in causes)
        reason = _FAILS_AS.get(step.reason, status.CANNOT_DEPLOY)
        where = step.item.where if isinstance(step, Apply) else "" if step.effect else step.message
        message = f"{where}: {error}" if where else str(error)
        parts.append((TARGET_NOT_READY if terminating else reason, message))
    if not parts:
        return None
    return status.unfinished(parts[0][0], "; ".join(dict.fromkeys(text for _, text in parts)))


class _Move:
    """Lays out a whole move in its order. Each part becomes a step, or waits with its blocker."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._config = config = snapshot.stored.config
        self._steps: list[Step] = []
        self._findings: list[Finding] = []
        self._stopped: Condition | None = None
        self._waiting: dict[str, list[str]] = {}
        self._deletes_workloads = False
        stored = () if snapshot.edited else config.status.conditions
        self._recorded = conditions.read(stored, status.REMOVED_CONDITION)
        self._since = None
        if self._recorded and not self._recorded.holds:
            self._since = conditions.since(stored, status.REMOVED_CONDITION)

    def lay_out(self, items: Sequence[Item]) -> None:
        snapshot, former = self._snapshot, self._snapshot.stored.former
        if folder := snapshot.bundle_absent:
            what = f"what the bundle adds to {self._config.target} is not shown"
            absent = Failure(f"{folder} does not exist here")
            self._add(Unread(reason="Bundle", error=absent))
            self._unknown_in_target(self._config.ref, what, absent, f"set {BUNDLE} to a local copy")
        self._label_target()
        last = self._lay_groundwork(items)
        # With no bundle to vouch for the target, a typo must take nothing down.
        if former and not snapshot.settings.bundle and not snapshot.stored.has_successor:
            key = Key(self._config.target, CONTROLLERS)
            self.stop(TARGET_NOT_READY, f"nothing is deleted until Deployment {key} exists")

        # Nothing is deleted up to here. From here on, one namespace's failure stops no other.
        ready = self._add(ConfirmStores(stored=snapshot.stored))
        stopped = {each.name: self._phase_1(each, ready) for each in former}
        for namespace in former:
            self._phase_2(namespace, stopped[namespace.name])
        if last:
            self._start_workloads(last, ready)

    def stop(self, reason: str, message: str, state: State = State.WAITING) -> None:
        """Whatever is added after this waits."""
        if self._stopped is None:
            self._stopped = status.unfinished(reason, message)
            self._report(self._stopped, state)

    def plan(self) -> Plan:
        snapshot, config, recorded = self._snapshot, self._config, self._recorded
        removed = self._stopped or status.progress(config.target, self._waiting)
        if not (unread := any(isinstance(step, Unread) for step in self._steps)):
            bundled = snapshot.settings.bundle is not None
            self._steps += status.record(config, removed, snapshot.now, bundled=bundled)
        # Only a write, or a read that failed here, can show these, so we go by the last pass.
        unseen = (*status.ERRORS, *((INVALID_BUNDLE, TARGET_NOT_READY) if unread else ()))
        blocker = ""
        if recorded and recorded.reason in unseen and recorded != self._stopped:
            self._report(recorded, State.REFUSED)
            blocker = f"the cause of {recorded.reason} is mended"
        steps = [step for step in self._steps if not isinstance(step, ConfirmStores)]
        if any(step.effect for step in steps):
            steps = [
                ConfirmStores(reason="List", stored=snapshot.stored, blocker=blocker),
                *self._steps,
            ]
        finished = removed.holds and not unread
        return Plan(
            subjects=[config],
            steps=steps,
            findings=list(dict.fromkeys(self._findings)),
            # No store shows the workloads going, and there may be no pod to wait for.
            recheck=0 if self._deletes_workloads else None if finished else snapshot.settings.retry,
        )

    def _add(self, step: Step, *waits_for: str) -> list[Step]:
        """Returns what a step that comes after this one must name."""
        if not (blockers := ["the target is ready"] * bool(self._stopped) + [*waits_for]):
            self._steps.append(step)
            return [step]
        if step.effect:
            advice = "see the HiveConfig" if self._stopped else "see what it waits for"
            finding = step.finding(State.WAITING, " and ".join(blockers))
            self._findings.append(attrs.evolve(finding, advice=advice, since=self._since))
        return []

    def _report(self, condition: Condition, state: State) -> None:
        _, _, reason, message = condition
        advice = _ADVICE.get(reason, "mend the cause; the service keeps trying")
        ref = self._config.ref
        self._findings.append(Finding(ref, state, reason, message, None, advice, self._since))

    def _unknown(self, ref: Ref, what: str, error: Failure, advice: str = "") -> None:
        why = error.message if isinstance(error, errors.Forbidden) else error
        advice = advice or "nothing, if the service itself may read it"
        self._findings.append(
            Finding(ref, State.UNKNOWN, "CannotRead", f"{what}; {why}", advice=advice)
        )

    def _unknown_in_target(self, ref: Ref, what: str, error: Failure, advice: str = "") -> None:
        """Not worth saying once the status shows that the service has applied this very spec."""
        current = self._config.status.observed_generation == self._config.metadata.generation
        if not (current and self._recorded and self._recorded.holds):
            self._unknown(ref, what, error, advice)

    def _require_usable(self, obj: Object | None) -> None:
        """Applying to a dying object succeeds, but does not save it."""
        if obj and obj.deleting:
            self.stop(TARGET_NOT_READY, f"{obj.ref} is terminating; we wait until it has gone")

    def _label_target(self) -> None:
        """Without the label we would forget the namespace once the target changes again."""
        name, target = self._config.target, self._snapshot.target
        labels = {"labels": {TARGET_LABEL: "true"}}
        if isinstance(target, Failure):
            self._add(Unread(reason="Target", error=target))
            self._unknown(Ref(NAMESPACES, Key("", name)), "it needs to be labelled", target)
            return
        if target is None:
            body, message = {"metadata": {"name": name, **labels}}, "created with the label"
            self._add(
                Create(
                    view=Namespace, body=body, reason="Target", message=f"{message} {TARGET_LABEL}"
                )
            )
        elif target.labels.get(TARGET_LABEL) != "true":
            if target.paused:
                self.stop(TARGET_NOT_READY, f"{target.ref} is paused, so we cannot label it")
            self._add(
                Update(
                    target=target,
                    changes={"metadata": labels},
                    unchanged=False,
                    reason="Target",
                    message=f"gets the label {TARGET_LABEL}",
                )
            )
        self._require_usable(target)

    def _lay_groundwork(self, items: Sequence[Item]) -> list[Apply]:
        """Returns the steps that must wait until the old pods have stopped."""
        last = []
        for item in items:
            if isinstance(live := self._snapshot.applied[item.ref], Failure):
                self._add(Unread(reason="Apply", message=item.where, error=live))
                self._unknown_in_target(item.ref, "applied unless it is up to date", live)
                continue
            self._require_usable(live)
            if live and live.paused:
                self._findings.append(paused(live))
            elif applying.is_due(item, live):
                step = Apply(
                    target=live or item.ref,
                    effect=Effect.UPDATE if live else Effect.CREATE,
                    item=item,
                    reason="Apply",
                    message="applied before anything stops",
                )
                if item.ref.resource not in bundle.GROUNDWORK:
                    last.append(attrs.evolve(step, message="applied last"))
                    step = attrs.evolve(step, effect=None)
                self._add(step)
        for need, item in bundle.outside_needs(items).items():
            if isinstance(found := self._snapshot.needed[need], Failure):
                self._add(Unread(reason="Apply", message=item.where, error=found))
                self._unknown_in_target(need, f"{item.ref} needs it to exist", found)
            elif found is None:
                self.stop(TARGET_NOT_READY, f"{item.ref} needs {need}, which does not exist")
            else:
                self._require_usable(found)
        return last

    def _phase_1(self, namespace: Namespace, after: list[Step]) -> list[Step]:
        name, contents = namespace.name, self._snapshot.contents[namespace.name]
        if namespace.paused:
            self._wait_for(namespace.name, [namespace])
        else:
            after = self._add(ConfirmStores(stored=self._snapshot.stored, after=after))
            before = len(self._steps)
            after = self._delete(name, Stage.WORKLOADS, after)
            self._deletes_workloads |= any(step.effect for step in self._steps[before:])
            after = self._delete(name, Stage.SUPPORT, after)
            self._wait_for(name, contents.paused(Stage.SUPPORT))
        if isinstance(blockers := contents.blockers, Failure):
            self._add(Unread(reason="Phase2", error=blockers, after=after))
            self._unknown(namespace.ref, "phase 2 waits until it has drained", blockers)
            return after
        self._wait_for(name, blockers)
        message = f"phase 2 in {name} waits until it has gone"
        self._findings += [
            Finding(obj.ref, State.WAITING, DRAINING, message, None, _ADVICE[DRAINING], self._since)
            for obj in [each for each in blockers if isinstance(each, Pod)] or blockers
        ]
        return after

    def _phase_2(self, namespace: Namespace, after: list[Step]) -> None:
        if namespace.paused:
            return
        name, contents = namespace.name, self._snapshot.contents[namespace.name]
        undrained = [f"{name} has drained"] if contents.blockers else []
        waits = undrained + _unpaused(contents.paused(Stage.SUPPORT))
        after = self._add(ConfirmStores(stored=self._snapshot.stored, after=after), *waits)
        after = self._delete(name, Stage.ACCOUNTS, after, *waits)
        # A pod can have slipped in since the drain test; without its account no more can.
        after = self._add(ConfirmNoPods(reason="Phase2", namespace=name, after=after), *waits)
        after = self._delete(name, Stage.CREDENTIALS, after, *waits)
        after = self._delete(name, Stage.POLICIES, after, *waits)
        spared = contents.paused(Stage.ACCOUNTS, Stage.CREDENTIALS, Stage.POLICIES)
        if not waits:
            self._wait_for(name, spared)
        unlabel = Update(
            target=namespace,
            changes={"metadata": {"labels": {TARGET_LABEL: None}}},
            unchanged=False,
            tolerate=(errors.NotFound,),
            after=after,
            reason="Phase2",
            message=f"loses the label {TARGET_LABEL} at the end of phase 2",
            event=Event(
                self._config, "FormerNamespaceRemoved", f"Hive is gone from the namespace {name}"
            ),
        )
        self._add(unlabel, *waits, *_unpaused(spared))

    def _delete(self, namespace: str, stage: Stage, after: list[Step], *waits: str) -> list[Step]:
        reason, what = f"Phase{stage.phase}", f"deleted in phase {stage.phase}"
        contents = self._snapshot.contents[namespace]
        for entry, error in contents.unread(stage):
            ref = Ref(entry.resource, Key(namespace, entry.name or "*"))
            exists = "it exists" if entry.name else f"labelled {entry.labels}"
            self._unknown(ref, f"{what} if {exists}", error)
            if not entry.best_effort:
                after = self._add(Unread(reason=reason, error=error, after=after), *waits)
        for entry, obj in contents.remaining(stage):
            if obj.paused:
                self._findings.append(paused(obj))
            else:
                tolerate = (errors.ApiError,) if entry.best_effort else ()
                step = Delete(
                    target=obj, tolerate=tolerate, after=after, reason=reason, message=what
                )
                after = self._add(step, *waits)
        return after

    def _start_workloads(self, steps: Sequence[Apply], ready: list[Step]) -> None:
        """What cannot be deleted keeps a namespace's label on, but does not keep these waiting."""
        contents = self._snapshot.contents
        undrained = [name for name, each in contents.items() if each.blockers]
        waits = [f"{some(undrained)} has drained"] if undrained else []
        after = self._add(ConfirmStores(stored=self._snapshot.stored, after=ready), *waits)
        for name in contents:
            after = self._add(ConfirmNoPods(reason="Phase2", namespace=name, after=after), *waits)
        for step in steps:
            after = self._add(attrs.evolve(step, after=after), *waits)

    def _wait_for(self, namespace: str, blockers: Sequence[Object]) -> None:
        for obj in blockers:
            name = f"{'paused ' * obj.paused}{obj.resource.kind} {obj.name}"
            self._waiting.setdefault(namespace, []).append(name)
            self._findings += [paused(obj)] if obj.paused and not isinstance(obj, Pod) else []


def _unpaused(objects: Sequence[Object]) -> list[str]:
    return [f"{some(str(obj.ref) for obj in objects)} is no longer paused"] if objects else []
