"""A change of user data is always counted, and replaces nodes only if the class asks for that."""

import json

import pytest

from fakes.hetzner import Fault
from fakes.waiting import eventually
from tests.e2e.hetzner.builders import findings, names, plan, reaches, settled, view, with_effect

pytestmark = pytest.mark.slow

DIGEST = "reconciler.internal/user-data"
OPT_IN = {"annotations": {"reconciler.internal/roll-on-user-data": "true"}}
NAMESPACE = "reconciler-system"


async def test_a_secret_that_changes_across_a_kill_is_counted_and_then_rolled(fleet, start, kube):
    secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"data": "first-secret"}}
    await kube.create(secret | {"metadata": {"namespace": NAMESPACE, "name": "join"}})
    await fleet.add_class(userDataSecretRef={"namespace": NAMESPACE, "name": "join", "key": "data"})
    await fleet.add_inherited("a", user_data="unknown")
    await fleet.add_pool(replicas=2)
    held = fleet.api.inject(Fault("POST /servers", hold=True, times=1))
    service = await start("standalone")
    await eventually(held.hit.is_set)
    service.kill()
    held.lift()
    await kube.patch("Secret", "join", {"stringData": {"data": "second-secret"}}, NAMESPACE)
    await service.restart()
    await settled(fleet, 2)
    await service.idle()
    (stale,) = await findings(service)
    assert (stale["reason"], stale["message"][:7]) == ("UserDataStale", "1 node ")
    assert DIGEST not in json.dumps(await kube.list("Node"))

    await kube.patch("Secret", "join", {"data": None}, NAMESPACE)
    await reaches(kube, "HCloudNodeClass", "default", "UserDataReady", "UserDataSecretKeyMissing")
    await kube.patch("HCloudNodeClass", "default", {"metadata": OPT_IN})
    await service.idle()
    await settled(fleet, 2)

    await kube.patch("Secret", "join", {"stringData": {"data": "third-secret"}}, NAMESPACE)
    await settled(fleet, 2, lambda server: server.user_data in ("unknown", "third-secret"), 60)
    assert len(fleet.api.sent("POST /servers")) == 2
    assert await kube.events(reason="UserDataDrift")


async def test_plan_shows_what_edited_inline_data_replaces_and_never_the_text(fleet, start, kube):
    await fleet.add_class(userData="first-text")
    await fleet.add_pool(replicas=1)
    service = await start("standalone")
    claims = await settled(fleet, 1)
    checked = await view(service, "check", "-o", "json")
    results = {each["subject"]: each["result"] for each in checked.json()["checks"]}
    assert results["userData of HCloudNodeClass default"] == "warning"
    assert "-text" not in checked.stdout
    edited = fleet.node_class(userData="second-text")
    assert with_effect(await plan(service, edited), "replace") == set()
    edited["metadata"] |= OPT_IN
    found = await plan(service, edited)
    assert with_effect(found, "replace") == names(claims)
    assert "-text" not in json.dumps(found)

    too_large = edited | {"spec": edited["spec"] | {"userData": "x" * (32 * 1024 + 1)}}
    found = await plan(service, too_large)
    assert with_effect(found, "replace") == set()
    assert "UserDataTooLarge" in {each["reason"] for each in found}

    await kube.patch("HCloudNodeClass", "default", edited)
    await settled(fleet, 1, lambda server: server.user_data == "second-text", 60)
