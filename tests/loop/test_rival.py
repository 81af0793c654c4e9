import pytest

from fakes.waiting import eventually
from reconciler.kube.objects import Key
from reconciler.loop import rival
from reconciler.loop.rival import rival_lease


@pytest.mark.parametrize(
    ("text", "key"), [("a/b.c", Key("a", "b.c")), ("*/b", Key("", "b")), ("None", None)]
)
def test_the_setting_names_a_lease_or_none(text, key):
    assert rival_lease(text) == key


@pytest.mark.parametrize("text", ["b", "a/", "/b", "a/b/c", "a/b,c"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="namespace/name"):
        rival_lease(text)


async def test_controllers_stand_back_while_the_lease_is_held_or_unreadable(wire, monkeypatch):
    monkeypatch.setattr(rival, "_POLL_SECONDS", 0.1)
    spec = {"holderIdentity": "them", "leaseDurationSeconds": 3600}
    metadata = {"name": "theirs", "namespace": wire.namespace}
    await wire.kube.create(
        {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": metadata,
            "spec": spec,
        }
    )
    ran = []

    async def reconcile(key):
        ran.append(key)

    controller = wire.controller(reconcile)
    other = wire.ctx.rival(Key("", "theirs"))
    controller.wake(wire.key("a"))
    wire.start()
    await eventually(lambda: other.held)
    assert controller.blocker == f"them holds the Lease {wire.namespace}/theirs"

    with wire.proxy.on(resource="leases").answer(403, times=None):
        await eventually(lambda: "cannot be read" in controller.blocker)
        shorter = {"spec": {"leaseDurationSeconds": 1}}
        await wire.kube.patch("Lease", "theirs", shorter, wire.namespace)
        assert ran == []
    await eventually(lambda: ran)
