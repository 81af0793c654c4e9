"""The fake Hetzner API, as the real SDK's own models and Hetzner's OpenAPI description see it."""

import asyncio
import json
import os
from pathlib import Path
from types import SimpleNamespace

import hcloud
import jsonschema
import pytest
import requests
from hcloud.firewalls import Firewall
from hcloud.images import Image
from hcloud.locations import Location
from hcloud.networks import Network
from hcloud.server_types import ServerType
from hcloud.servers import ServerCreatePublicNetwork
from hcloud.ssh_keys import SSHKey

from fakes.hetzner import FakeHetzner, Fault
from fakes.hetzner.refusals import STATUS

sync = asyncio.to_thread


@pytest.fixture
def clock():
    return SimpleNamespace(now=1_800_000_000.0)


@pytest.fixture
async def fake(clock):
    async with FakeHetzner(clock=lambda: clock.now) as fake:
        yield fake


@pytest.fixture
def sdk(fake):
    client = hcloud.Client(fake.token, api_endpoint=fake.endpoint, timeout=60)
    client._client._retry_max_retries = 0
    client._client._session.trust_env = False
    return client


@pytest.fixture
def order(fake):
    return {"name": "a", "server_type": "cx23", "image": fake.project.add_image("talos").id}


async def refusal(sdk, method, path, **kwargs):
    with pytest.raises(hcloud.APIException) as caught:
        await sync(sdk.request, method, path, **kwargs)
    return caught.value.code


async def test_a_server_is_created_in_the_background_and_deleted_at_once(fake, sdk, clock):
    project = fake.project
    image, network, firewall = project.add_image("t"), project.add_network(), project.add_firewall()
    group = (await sync(sdk.placement_groups.create, "g", "spread")).placement_group
    made = await sync(
        sdk.servers.create,
        "a",
        ServerType(name="cx23"),
        Image(id=image.id),
        location=Location(name="hel1"),
        networks=[Network(id=network)],
        firewalls=[Firewall(id=firewall)],
        placement_group=group,
        public_net=ServerCreatePublicNetwork(enable_ipv4=False),
    )
    assert (made.server.status, made.server.private_net) == ("initializing", [])
    assert made.server.public_net.firewalls[0].status == "pending"
    assert (made.action.status, made.next_actions[0].command) == ("running", "start_server")
    assert made.root_password

    clock.now += 1
    del project.images[image.id]
    server = await sync(sdk.servers.get_by_name, "a")
    assert (server.status, server.location.name, server.image) == ("running", "hel1", None)
    assert server.private_net[0].network.id == network
    assert server.public_net.firewalls[0].status == "applied"
    assert (server.public_net.ipv4, server.public_net.ipv6.network_mask) == (None, "64")
    assert server.placement_group.servers == [server.id]
    assert (await sync(sdk.actions.get_by_id, made.action.id)).status == "success"

    await sync(sdk.servers.delete, server)
    assert await refusal(sdk, "GET", f"/servers/{server.id}") == "not_found"


async def test_the_sdk_reads_every_other_kind(fake, sdk, order):
    project = fake.project
    project.server_types["cax11"].sold_out.add("fsn1")
    kind = await sync(sdk.server_types.get_by_name, "cax11")
    assert [place.available for place in kind.locations] == [False, True, True]
    assert [place.name for place in await sync(sdk.locations.get_all)] == ["fsn1", "nbg1", "hel1"]
    assert (await sync(sdk.networks.get_by_id, project.add_network())).ip_range == "10.0.0.0/16"
    assert (await sync(sdk.firewalls.get_by_id, project.add_firewall())).rules == []
    key = await sync(sdk.ssh_keys.get_by_id, project.add_ssh_key())
    made = await sync(
        sdk.servers.create, "a", ServerType("cx23"), Image(order["image"]), [SSHKey(name=key.name)]
    )
    assert made.root_password is None


@pytest.mark.parametrize(
    ("selector", "names"),
    [
        ("k=1", "a"),
        ("k==1", "a"),
        ("k!=1", "bc"),
        ("k", "ab"),
        ("!k", "c"),
        ("k in (1,2),k!=2", "a"),
        ("k notin (1, 2)", "c"),
    ],
)
async def test_selectors(fake, sdk, selector, names):
    for name, labels in {"a": {"k": "1"}, "b": {"k": "2"}, "c": {}}.items():
        fake.project.add_server(name, 1, labels=labels)
    found = await sync(sdk.servers.get_all, label_selector=selector)
    assert "".join(server.name for server in found) == names


async def test_lists_come_in_pages_of_at_most_fifty(fake, sdk):
    for number in range(120):
        fake.project.add_server(f"s{number}", 1)
    assert len(await sync(sdk.servers.get_all)) == 120
    assert len(fake.requests) == 3
    for params, size in (({}, 25), ({"per_page": 99}, 50)):
        assert len((await sync(sdk.request, "GET", "/servers", params=params))["servers"]) == size


async def test_images_are_filtered_and_sorted(fake, sdk):
    for description, fields in {
        "old": {},
        "new": {},
        "arm": {"architecture": "arm"},
        "system": {"type": "system"},
        "retired": {"deprecated": True},
    }.items():
        fake.project.add_image(description, **fields)

    async def found(**more):
        query = {"type": ["snapshot"], "architecture": ["x86"], "sort": ["created:desc"]}
        return [image.description for image in await sync(sdk.images.get_all, **query, **more)]

    assert await found() == ["new", "old"]
    assert await found(include_deprecated=True) == ["retired", "new", "old"]
    assert await refusal(sdk, "GET", "/images?status=50") == "invalid_input"


@pytest.mark.parametrize(
    "wrong",
    [
        {"name": "no_host"},
        {"server_type": "cax11"},
        {"image": 5},
        {"location": "mars"},
        {"datacenter": "nbg1-dc3"},
        {"networks": [5]},
        {"firewalls": [{"firewall": 5}]},
        {"ssh_keys": [5]},
        {"labels": {"hetzner.cloud/x": "y"}},
        {"labels": {"k": "a b"}},
        {"user_data": "é" * 16385},
        {"public_net": {"enable_ipv4": False, "enable_ipv6": False}},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
async def test_a_bad_create_is_invalid_input(fake, sdk, order, wrong):
    assert await refusal(sdk, "POST", "/servers", json=order | wrong) == "invalid_input"
    assert not fake.project.servers


async def test_an_image_needs_a_disk_that_holds_it(fake, sdk, order):
    order |= {"image": fake.project.add_image("large", disk_size=80).id, "server_type": "cx23"}
    assert await refusal(sdk, "POST", "/servers", json=order) == "invalid_input"
    assert fake.requests[-1].status == 422
    assert fake.project.create_server(order | {"server_type": "cx33"})


async def test_names_groups_stock_quota_and_protection_are_enforced(fake, sdk, order):
    project = fake.project
    group = project.create_placement_group({"name": "g", "type": "spread"})["placement_group"]["id"]
    full = [
        project.add_server(f"s{n}", 1, placement_group=group, protected=True) for n in range(10)
    ]
    project.server_types["cx23"].sold_out.add("hel1")
    for change, code in (
        ({"name": "s0"}, "uniqueness_error"),
        ({"placement_group": group}, "placement_group_member_limit_reached"),
        ({"location": "hel1"}, "resource_unavailable"),
    ):
        assert await refusal(sdk, "POST", "/servers", json=order | change) == code
    project.server_quota = 10
    assert await refusal(sdk, "POST", "/servers", json=order) == "resource_limit_exceeded"
    assert await refusal(sdk, "DELETE", f"/servers/{full[0].id}") == "protected"
    fake.read_only = True
    assert await refusal(sdk, "POST", "/servers", json=order) == "token_readonly"
    fake.token = "another"
    assert await refusal(sdk, "GET", "/servers") == "unauthorized"


async def test_one_request_comes_back_each_second(fake, sdk, clock):
    fake.remaining = 0
    assert await refusal(sdk, "GET", "/locations") == "rate_limit_exceeded"
    clock.now += 1
    await sync(sdk.locations.get_all)
    assert await refusal(sdk, "GET", "/locations") == "rate_limit_exceeded"


async def test_faults(fake, sdk, order, clock):
    for code in STATUS:
        fake.inject(Fault("GET /locations", code, times=1))
        assert await refusal(sdk, "GET", "/locations") == code
    fake.inject(Fault("page=2", html=502))
    assert await refusal(sdk, "GET", "/servers?page=2") == 502

    fake.inject(Fault("POST", lose_answer=True, times=1))
    with pytest.raises(requests.ConnectionError):
        await sync(sdk.request, "POST", "/servers", json=order)
    assert len(fake.project.servers) == 1

    fake.project.failing_actions.append("action_failed")
    made = await sync(sdk.request, "POST", "/servers", json=order | {"name": "b"})
    clock.now += 1
    action = await sync(sdk.actions.get_by_id, made["action"]["id"])
    assert (action.status, action.error["code"]) == ("error", "action_failed")


def as_json_schema(node):
    """OpenAPI 3.0 says `nullable` where JSON Schema has a null type."""
    if isinstance(node, list):
        return [as_json_schema(item) for item in node]
    if not isinstance(node, dict):
        return node
    plain = {key: as_json_schema(value) for key, value in node.items()}
    return {"anyOf": [plain, {"type": "null"}]} if node.get("nullable") is True else plain


@pytest.mark.skipif("UPSTREAM_CRDS" not in os.environ, reason="needs the OpenAPI description")
async def test_answers_match_the_openapi_description(fake, sdk, order, clock):
    source = Path(os.environ["UPSTREAM_CRDS"], "hetzner", "hcloud-openapi-subset.json")
    components = json.loads(source.read_text())["components"]
    # The description predates the removal of data centres.
    components["schemas"]["server"]["required"].remove("datacenter")
    components = as_json_schema(components)

    def validate(answer, name):
        schema = {"$ref": f"#/components/schemas/{name}_response", "components": components}
        jsonschema.Draft4Validator(schema).validate(answer)

    async def checked(name, method, path, body=None):
        answer = await sync(sdk.request, method, path, json=body)
        validate(answer, name)
        return answer

    project = fake.project
    network, firewall, key = project.add_network(), project.add_firewall(), project.add_ssh_key()
    project.add_image("retired", deprecated=True)
    project.add_server("bare", 1, ipv4=False, ipv6=False)
    spread = {"name": "g", "type": "spread"}
    group = await checked("create_placementgroup", "POST", "/placement_groups", spread)
    order |= {
        "networks": [network],
        "firewalls": [{"firewall": firewall}],
        "placement_group": group["placement_group"]["id"],
    }
    project.failing_actions.append("action_failed")
    made = await checked("create_server", "POST", "/servers", order)
    server, action = made["server"]["id"], made["action"]["id"]
    clock.now += 1
    for name, path in {
        "list_servers": "/servers",
        "get_server": f"/servers/{server}",
        "list_images": "/images?include_deprecated=true",
        "get_image": f"/images/{order['image']}",
        "list_server_types": "/server_types",
        "list_locations": "/locations",
        "list_placement_groups": "/placement_groups",
        "get_network": f"/networks/{network}",
        "get_firewall": f"/firewalls/{firewall}",
        "get_ssh_key": f"/ssh_keys/{key}",
        "get_action": f"/actions/{action}",
        "get_multiple_actions": f"/actions?id={action}",
    }.items():
        await checked(name, "GET", path)
    await checked("delete_server", "DELETE", f"/servers/{server}")
    validate((await sync(sdk._client._session.get, f"{fake.endpoint}/servers")).json(), "error")
    with pytest.raises(jsonschema.ValidationError):
        validate({"server": made["server"] | {"status": "asleep"}}, "get_server")
