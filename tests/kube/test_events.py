import asyncio

from prometheus_client import REGISTRY

from reconciler.kube.events import Recorder
from reconciler.kube.kinds import NAMESPACES
from reconciler.kube.objects import Key, Meta, metadata_view
from tests.wire import Map


def made_up(wire, name):
    return Map(Meta(name, wire.namespace, uid=f"uid-{name}"))


def dropped():
    return REGISTRY.get_sample_value("reconciler_events_dropped_total")


async def test_a_repeat_raises_the_count_and_a_cluster_scoped_objects_event_is_in_default(wire):
    namespace = await wire.api.get(metadata_view(NAMESPACES), Key("", wire.namespace))
    events = wire.ctx.events
    wire.start()
    for _ in range(3):
        events.warning(made_up(wire, "a"), "Odd", "it is odd")
    events.normal(namespace, "Fine", "it is fine")
    await events.flush()

    stored = {each["reason"]: each for each in await wire.kube.list("Event")}
    odd, fine = stored["Odd"], stored["Fine"]
    assert (odd["count"], odd["type"], odd["involvedObject"]["uid"]) == (3, "Warning", "uid-a")
    assert (odd["metadata"]["namespace"], fine["metadata"]["namespace"]) == (
        wire.namespace,
        "default",
    )


async def test_once_stores_one_event_across_a_restart(wire):
    for _ in range(2):
        events = Recorder(wire.api)
        wire.tasks.append(asyncio.create_task(events.run()))
        for _ in range(2):
            events.warning(made_up(wire, "a"), "Odd", "it is odd", once=True)
        await events.flush()
    assert [each["count"] for each in await wire.kube.list("Event", wire.namespace)] == [1]
    assert [request.status for request in wire.proxy.requests] == [201, 409]


async def test_an_object_gets_a_burst_of_25_and_the_queue_holds_1000(wire):
    events, before = wire.ctx.events, dropped()
    for number in range(30):
        events.normal(made_up(wire, "noisy"), "Noise", str(number))
    assert dropped() - before == 5
    for number in range(1000):
        events.normal(made_up(wire, f"o{number}"), "Once", "")
    assert dropped() - before == 5 + 25


async def test_a_failed_event_is_dropped_and_the_next_is_sent(wire):
    wire.proxy.on(resource="events").answer(500)
    wire.start()
    for name in "ab":
        wire.ctx.events.normal(made_up(wire, name), "Fine", "")
    await wire.ctx.events.flush()
    stored = await wire.kube.list("Event", wire.namespace)
    assert [each["involvedObject"]["name"] for each in stored] == ["b"]
