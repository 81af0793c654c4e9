from collections.abc import Iterable

import attrs

from reconciler.features.hetzner.drift import classes, digests, userdata
from reconciler.features.hetzner.fleet import Fleet
from reconciler.features.hetzner.kinds.specs import OVERSIZED
from reconciler.features.hetzner.kinds.views import CLASSES, NodeClass
from reconciler.features.hetzner.standalone.nodeclass import decisions
from reconciler.features.hetzner.standalone.nodeclass.decisions import Snapshot
from reconciler.kube.conditions import Condition
from reconciler.kube.objects import Key, now
from reconciler.loop.applier import Applied
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler
from reconciler.telemetry.logs import log


class NodeClassReconciler(Reconciler[Snapshot]):
    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet.ctx, "hetzner-classes", CLASSES.kind)
        self._fleet = fleet
        self.controller.watch(fleet.classes)
        self.controller.needs(fleet.claims)
        fleet.recheck_class = self.controller.wake

    def keys(self) -> Iterable[Key]:
        return self._fleet.classes.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        fleet, evidence = self._fleet, self._fleet.evidence()
        if (node_class := fleet.classes.get(key)) is None:
            return None
        # What the service has found wins over what this token sees. The leader asks in `confirm`.
        refused = decisions.hetzner_refused(node_class) and node_class.ref not in self.ctx.edited
        claims = fleet.claims_of_class[key]
        facts = await evidence.about(node_class, claims) if fleet.settings.has_token else None
        new_secret = fleet.switches_secret(node_class)
        user_data = classes.presumed_user_data(node_class, new_secret=new_secret)
        unrecorded = node_class.ref in self.ctx.edited or not digests.of_class(node_class)
        if fleet.has_edited_secret(node_class):
            supplied = await self._read_user_data(node_class)
            # A key that the manifest lacks may be one that somebody else fills in.
            new_secret = supplied.reason == userdata.KEY_MISSING
            user_data = user_data if new_secret else supplied
        elif unrecorded and not node_class.spec.user_data_secret_ref:
            if (inline := node_class.spec.user_data_digest) == OVERSIZED:
                user_data = userdata.TOO_LARGE
            else:
                user_data = classes.with_digest(user_data, await fleet.digest(node_class, inline))
        return Snapshot(
            claims=claims,
            node_class=node_class,
            facts=facts,
            user_data=user_data,
            new_secret=new_secret,
            conclusive=not evidence.failed,
            record_stands=refused,
            now=now(),
            poll=fleet.settings.poll,
            recheck=evidence.recheck,
            unanswered=evidence.unanswered,
        )

    def decide(self, snapshot: Snapshot) -> Plan:
        return decisions.decide(snapshot)

    async def confirm(self, snapshot: Snapshot, plan: Plan) -> Snapshot:
        """Read the user data. It is done here, by the leader alone: a viewer reads no Secret."""
        if plan.paused:
            return snapshot
        node_class = snapshot.node_class
        # A token file that has become unreadable is a failure to put on record.
        facts = snapshot.facts or await self._fleet.evidence().about(node_class, snapshot.claims)
        user_data = await self._read_user_data(node_class)
        return attrs.evolve(
            snapshot, facts=facts, user_data=user_data, conclusive=True, record_stands=False
        )

    async def _read_user_data(self, node_class: NodeClass) -> Condition:
        user_data, text = await self._fleet.user_data(node_class)
        digest = await self._fleet.digest(node_class, digests.fingerprint(text.value))
        return classes.with_digest(user_data, digest)

    def record(self, snapshot: Snapshot, plan: Plan, applied: Applied) -> None:
        if applied.done:
            before, after = snapshot.node_class, decisions.validated(snapshot)
            if after.images != before.images:
                log.info("resolved images", images=after.images, before=before.images)
            if not after.ready:
                log.warning("a class is not ready", why=classes.why_unready(after))
