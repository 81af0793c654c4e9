import threading
import traceback
from types import SimpleNamespace

import pytest
from msgspec import UNSET

from fakes.hetzner import FakeHetzner, Fault
from fakes.hetzner.project import ROOT_PASSWORD
from reconciler.features.hetzner.cloud import errors
from reconciler.features.hetzner.cloud.allowance import Allowance
from reconciler.features.hetzner.cloud.client import Cloud
from reconciler.features.hetzner.cloud.records import Address, is_assigned
from reconciler.features.hetzner.cloud.transport import Transport
from reconciler.features.hetzner.standalone.nodeclaim import placement


@pytest.fixture
async def rig():
    rig = SimpleNamespace(now=1_800_000_000.0, guard=lambda: None)
    async with FakeHetzner(clock=lambda: rig.now) as rig.fake:
        rig.token = rig.fake.token
        allowance = Allowance(30, lambda: rig.now)
        transport = Transport(rig.fake.endpoint, lambda: rig.token, allowance, lambda: rig.guard())
        rig.cloud = Cloud(transport)
        rig.order = {
            "name": "a",
            "server_type": "cx23",
            "image": rig.fake.project.add_image("t").id,
        }
        yield rig
        transport.close()


async def test_a_list_follows_every_page_and_skips_only_an_unreadable_server(rig):
    for number in range(120):
        last = rig.fake.project.add_server(f"s{number}", 1, labels={"k": "v"})
    last.overrides = {"private_net": "garbled"}
    rig.fake.project.add_server("foreign", 1)
    assert len(await rig.cloud.servers({"k": "v"})) == 119
    assert len(rig.fake.requests) == 3

    rig.fake.inject(Fault("[?&]page=2", html=502))
    with pytest.raises(errors.CloudError, match="502"):
        await rig.cloud.servers({"k": "v"})


async def test_only_not_found_means_absent(rig):
    assert await rig.cloud.server(7) is None
    await rig.cloud.delete_server(7)
    for status in (404, 200):
        rig.fake.inject(Fault("/servers/7", html=status, times=1))
        with pytest.raises(errors.CloudError):
            await rig.cloud.server(7)


@pytest.mark.parametrize(
    ("kind", "codes"),
    [
        (errors.CloudError, "conflict locked maintenance service_error server_error timeout"),
        (errors.RateLimited, "rate_limit_exceeded"),
        (errors.NameTaken, "uniqueness_error"),
        (errors.NoCapacity, "resource_unavailable placement_error no_space_left_in_location"),
        (errors.QuotaExceeded, "resource_limit_exceeded"),
        (errors.GroupFull, "placement_group_member_limit_reached"),
        (errors.NeedsPerson, "unauthorized forbidden token_readonly protected invalid_input"),
    ],
)
async def test_errors_are_sorted_by_code_and_never_resent(rig, kind, codes):
    for code in codes.split():
        rig.fake.inject(Fault("POST", code, times=1))
        with pytest.raises(errors.CloudError, match=code) as caught:
            await rig.cloud.create_server(rig.order)
        assert type(caught.value) is kind
    assert len(rig.fake.requests) == len(codes.split())


async def test_a_type_that_a_location_does_not_offer_is_a_capacity_error(rig):
    rig.fake.project.server_types["cx23"].offered.clear()
    with pytest.raises(errors.NoCapacity):
        await rig.cloud.create_server(rig.order)


async def test_the_guard_stops_a_mutation_in_its_own_thread_and_no_read(rig):
    def deposed():
        raise PermissionError(threading.current_thread().name)

    rig.guard = deposed
    with pytest.raises(PermissionError, match="hetzner"):
        await rig.cloud.create_server(rig.order)
    await rig.cloud.locations()
    assert [request.method for request in rig.fake.requests] == ["GET"]


async def test_the_reserve_is_left_to_others_until_the_allowance_refills(rig):
    rig.fake.remaining = 300
    await rig.cloud.locations()
    with pytest.raises(errors.RateLimited) as caught:
        await rig.cloud.locations()
    assert (caught.value.retry_after, len(rig.fake.requests)) == (30, 1)
    rig.now += 120
    for _ in range(20):
        await rig.cloud.locations()


async def test_a_rotated_token_is_used_and_no_secret_leaves_the_client(rig):
    assert ROOT_PASSWORD not in repr(await rig.cloud.create_server(rig.order))
    for rig.token in ("hush" + "hush", "hush\n" + "hush"):
        with pytest.raises(errors.NeedsPerson, match="HCLOUD_TOKEN") as caught:
            await rig.cloud.locations()
        assert "hush" not in "".join(traceback.format_exception(caught.value))
    rig.token = rig.fake.token + "\n"
    assert "nbg1" in await rig.cloud.locations()


async def test_a_label_cannot_widen_a_selector(rig):
    with pytest.raises(ValueError, match="not a valid value"):
        await rig.cloud.servers({"k": "v,other"})
    assert not rig.fake.requests


@pytest.mark.parametrize(
    ("address", "assigned"),
    [
        (None, False),
        (Address(""), False),
        (Address("0.0.0.0"), False),
        (Address("::"), False),
        (Address("::/64"), False),
        (Address("203.0.113.7"), True),
        (Address("2001:db8::/64"), True),
        (Address("2001:db8::1/64"), True),
        (UNSET, None),
        (Address(), None),
        (Address("nonsense"), None),
    ],
)
def test_an_address_is_present_absent_or_unknown(address, assigned):
    assert is_assigned(address) is assigned


async def test_placement_overflows_and_refuses_a_group_of_another_owner(rig):
    project = rig.fake.project
    first = await placement.group_with_room(rig.cloud, "prod")
    for number in range(10):
        assert await placement.group_with_room(rig.cloud, "prod") == first
        project.add_server(f"s{number}", 1, placement_group=first)
    second = await placement.group_with_room(rig.cloud, "prod")
    assert project.placement_groups[second]["name"] == "karpenter-6754af9632a2745e-2"

    project.create_placement_group({"name": placement.group_name("prod", 3), "type": "spread"})
    with pytest.raises(errors.NeedsPerson, match="-3 is not a spread group of cluster prod"):
        await placement.group_with_room(rig.cloud, "prod", full=[second])


async def test_hetzner_reserves_one_label_prefix_and_not_its_subdomains(rig):
    with pytest.raises(errors.NeedsPerson, match="invalid label key"):
        await rig.cloud.create_server(rig.order | {"labels": {"hetzner.cloud/a": "b"}})
    labels = {"csi.hetzner.cloud/a": "b"}
    await rig.cloud.create_server(rig.order | {"labels": labels})
    assert len(await rig.cloud.servers(labels)) == 1


async def test_a_retired_type_cannot_be_ordered(rig):
    rig.fake.project.server_types["cx23"].unavailable_after["nbg1"] = rig.now - 1
    with pytest.raises(errors.NoCapacity):
        await rig.cloud.create_server(rig.order | {"location": "nbg1"})
    await rig.cloud.create_server(rig.order | {"location": "fsn1"})
