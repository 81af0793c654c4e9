import asyncio
import json
import ssl
import time

import aiohttp
import pytest
from aiohttp import web

from fakes.proxy import FaultProxy
from fakes.waiting import eventually

EXEC_PROTOCOL = "v4.channel.k8s.io"


@pytest.fixture
async def proxy(plane):
    async with FaultProxy(plane) as proxy:
        yield proxy


def connect(plane, url):
    return aiohttp.ClientSession(
        url,
        headers={"Authorization": f"Bearer {plane.token}"},
        connector=aiohttp.TCPConnector(ssl=plane.ssl_context()),
        timeout=aiohttp.ClientTimeout(total=120),
    )


class Secrets:
    """A bare client, which adds no error handling that could hide a fault."""

    def __init__(self, http, namespace):
        self.http = http
        self.path = f"/api/v1/namespaces/{namespace}/secrets"

    async def create(self, name, **fields):
        body = {"metadata": {"name": name, "labels": {"ours": "yes"}}, **fields}
        async with self.http.post(self.path, json=body) as response:
            return response.status

    async def page(self, **query):
        async with self.http.get(self.path, params={"labelSelector": "ours", **query}) as response:
            return await response.json()

    async def names(self):
        return [item["metadata"]["name"] for item in (await self.page())["items"]]

    async def watch(self):
        version = (await self.page())["metadata"]["resourceVersion"]
        query = {"watch": "1", "labelSelector": "ours", "resourceVersion": version}
        return await self.http.get(self.path, params=query)


@pytest.fixture
async def client(plane, proxy, namespace):
    async with connect(plane, proxy.url) as http:
        yield Secrets(http, namespace)


@pytest.fixture
async def direct(plane, namespace):
    async with connect(plane, plane.url) as http:
        yield Secrets(http, namespace)


async def event(stream):
    return json.loads(await stream.content.readline())


async def added(stream):
    return (await event(stream))["object"]["metadata"]["name"]


async def test_forwards_and_records_a_request(plane, proxy, client, direct, namespace):
    before = time.monotonic()
    assert await client.create("a") == 201
    assert await client.create("a") == 409
    assert await client.names() == await direct.names() == ["a"]

    create, conflict, listing = proxy.requests
    assert (create.method, create.path, create.namespace) == ("POST", client.path, namespace)
    assert (create.json["metadata"]["name"], create.token) == ("a", plane.token)
    assert (create.status, conflict.status, listing.status) == (201, 409, 200)
    assert (listing.list, listing.watch, listing.query) == (True, False, {"labelSelector": "ours"})
    assert before < create.time < listing.time < time.monotonic()
    assert plane.token not in repr(create)
    assert proxy.on(write=True).requests == [create, conflict]


async def test_reads_paths_as_the_server_does(proxy, client):
    expected = {
        "/version": (None, None, None, None),
        "/apis/apps/v1": (None, None, None, None),
        "/api/v1/namespaces": (None, "namespaces", None, None),
        "/api/v1/namespaces/n": (None, "namespaces", "n", None),
        "/api/v1/namespaces/n/status": (None, "namespaces", "n", "status"),
        "/api/v1/nodes/a%3Ab/status": (None, "nodes", "a:b", "status"),
        "/apis/apps/v1/namespaces/n/deployments/d/scale": ("n", "deployments", "d", "scale"),
    }
    for path, target in expected.items():
        (await client.http.get(path)).release()
        seen = proxy.requests[-1]
        assert (seen.namespace, seen.resource, seen.name, seen.subresource) == target


async def test_a_misspelt_matcher_is_refused(proxy):
    with pytest.raises(TypeError, match="no resources"):
        proxy.on(resources="pods")


async def test_answers_in_the_servers_place_as_often_as_told(proxy, client):
    other = proxy.on(resource="pods").answer(500)
    storm = proxy.on(method="POST").answer(429, headers={"Retry-After": "3"}, times=2)
    async with client.http.post(client.path, json={}) as response:
        assert (response.status, response.headers["Retry-After"]) == (429, "3")
        assert (await response.json())["reason"] == "TooManyRequests"
    assert [await client.create("a"), await client.create("a")] == [429, 201]
    assert storm.fired == 2
    with pytest.raises(TimeoutError, match="ANSWER fired 0 of 1 times"):
        await other.wait(timeout=0)

    with proxy.on().answer(502, "<h1>Bad Gateway</h1>", times=None):
        async with client.http.get(client.path) as response:
            assert response.content_type == "text/html"
            assert await response.text() == "<h1>Bad Gateway</h1>"
    assert await client.names() == ["a"]


async def test_expires_a_later_page_only(proxy, client):
    await client.create("a")
    await client.create("b")
    proxy.on(continued=True).answer(410)
    token = (await client.page(limit=1))["metadata"]["continue"]
    assert (await client.page(limit=1, **{"continue": token}))["code"] == 410


async def test_a_write_lands_though_its_reply_is_lost(proxy, client):
    lost = proxy.on(resource="secrets").lose_reply()
    assert await client.names() == []
    with pytest.raises(aiohttp.ServerDisconnectedError):
        await client.create("a")
    assert (await lost.wait()).status == 201
    assert await client.names() == ["a"]


async def test_aiohttp_resends_a_delete_whose_reply_was_lost(proxy, client):
    await client.create("a")
    deletes = proxy.on(method="DELETE")
    deletes.lose_reply()
    async with client.http.delete(f"{client.path}/a") as response:
        assert response.status == 404
    assert [request.status for request in deletes.requests] == [200, 404]


async def test_breaks_connections_while_the_server_is_away(plane, client):
    stream = await client.watch()
    await asyncio.to_thread(plane.stop_apiserver)
    with pytest.raises(aiohttp.ClientPayloadError):
        await stream.read()
    with pytest.raises(aiohttp.ServerDisconnectedError):
        await client.create("a")
    await asyncio.to_thread(plane.start_apiserver)
    assert await client.create("a") == 201


async def test_a_held_write_lands_on_release_even_if_its_client_has_gone(proxy, client, direct):
    stream = await direct.watch()
    held = proxy.on(method="POST").hold()
    creating = asyncio.create_task(client.create("late"))
    await held.wait()
    creating.cancel()
    await client.create("early")
    assert await direct.names() == ["early"]
    held.release()
    assert [await added(stream), await added(stream)] == ["early", "late"]


async def test_a_callback_runs_between_a_write_and_its_reply(proxy, client, direct):
    seen = asyncio.Future()

    async def kill(request):
        was_waiting = creating.cancel()
        seen.set_result((was_waiting, request.status, await direct.names()))

    proxy.on().after_write(kill)
    creating = asyncio.create_task(client.create("a"))
    assert await seen == (True, 201, ["a"])


async def test_a_failing_callback_fails_the_test(plane, namespace):
    async def fail(_):
        raise LookupError("from the callback")

    with pytest.raises(LookupError, match="from the callback"):  # noqa: PT012
        async with FaultProxy(plane) as proxy, connect(plane, proxy.url) as http:
            proxy.on().after_write(fail)
            await Secrets(http, namespace).create("a")


async def test_streams_long_events_and_notices_the_client_leave(proxy, client, direct):
    stream = await client.watch()
    assert (await proxy.on(resource="secrets").watching()).watch
    await direct.create("big", stringData={"key": "x" * 90_000})
    assert len((await event(stream))["object"]["data"]["key"]) == 120_000
    stream.close()
    await eventually(lambda: not proxy.on().open_watches)


@pytest.mark.parametrize("already_open", [True, False])
async def test_holds_events_until_released(proxy, client, direct, already_open):
    stream = await client.watch() if already_open else None
    held = proxy.on().hold_events()
    stream = stream or await client.watch()
    await direct.create("a")
    await direct.create("b")
    await held.wait()
    proxy.on().bookmark("7")
    assert (await event(stream))["object"]["metadata"] == {"resourceVersion": "7"}
    held.release()
    assert [await added(stream), await added(stream)] == ["a", "b"]


async def test_drops_the_chosen_events(proxy, client, direct):
    stream = await client.watch()
    proxy.on().drop_events(lambda event: event["object"]["metadata"]["name"] != "a", times=2)
    for name in "abcd":
        await direct.create(name)
    assert [await added(stream), await added(stream)] == ["a", "d"]


async def test_cuts_an_open_watch_and_then_a_new_one(proxy, client, direct):
    first = await client.watch()
    proxy.on().cut(times=2)
    with pytest.raises(aiohttp.ClientPayloadError):
        await first.read()
    with pytest.raises(aiohttp.ClientPayloadError):
        await (await client.watch()).read()
    third = await client.watch()
    await direct.create("a")
    assert await added(third) == "a"


async def test_cuts_in_the_middle_of_a_line(proxy, client, direct):
    stream = await client.watch()
    proxy.on().cut(mid_line=True)
    reading = asyncio.create_task(stream.content.readany())
    await direct.create("a")
    half = await reading
    assert half.startswith(b'{"type":"ADDED"')
    assert b"\n" not in half
    with pytest.raises(aiohttp.ClientPayloadError):
        await stream.read()


async def test_ends_new_watches_empty_and_open_ones_cleanly(proxy, client, direct):
    stream = await client.watch()
    proxy.on().end_empty()
    empty = await client.watch()
    assert (empty.status, await empty.read()) == (200, b"")
    await direct.create("a")
    assert await added(stream) == "a"
    proxy.on().end()
    assert await stream.read() == b""


async def test_a_silent_watch_stays_open_and_says_nothing(proxy, client, direct):
    dead = await client.watch()
    await proxy.on().go_silent().wait()
    proxy.heal()
    alive = await client.watch()
    await direct.create("a")
    assert await added(alive) == "a"
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(dead.content.readany(), 0.3)


@pytest.mark.parametrize(("fault", "code"), [("expire", 410), ("version_too_large", 504)])
async def test_injects_garbage_and_errors(proxy, client, fault, code):
    stream = await client.watch()
    proxy.on().inject("<html>")
    getattr(proxy.on(), fault)()
    garbage, error = (await stream.read()).splitlines()
    assert garbage == b"<html>"
    assert (json.loads(error)["type"], json.loads(error)["object"]["code"]) == ("ERROR", code)
    assert (b"ResourceVersionTooLarge" in error) == (code == 504)


async def test_goes_down_and_comes_back_on_the_same_port(proxy, client):
    stream = await client.watch()
    await client.create("a")
    await proxy.down()
    with pytest.raises(aiohttp.ClientPayloadError):
        await stream.read()
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection("127.0.0.1", proxy.port)
    await proxy.up()
    assert await client.names() == ["a"]


async def test_a_refused_upgrade_keeps_its_reason(client, namespace):
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    path = f"/api/v1/namespaces/{namespace}/pods/absent/exec?command=true&stdout=1"
    async with client.http.get(path, headers=upgrade) as response:
        assert (await response.json())["message"] == 'pods "absent" not found'


@pytest.fixture
async def echoing_node(plane, direct, namespace):
    """A Node whose kubelet endpoint answers an exec by shouting its input back."""

    async def shout(request):
        socket = web.WebSocketResponse(protocols=[EXEC_PROTOCOL])
        await socket.prepare(request)
        await socket.send_bytes(b"\x01" + (await socket.receive_bytes())[1:].upper())
        await socket.close()
        return socket

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(plane.cert_file, plane.key_file)
    runner = web.ServerRunner(web.Server(shout))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    status = {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": runner.addresses[0][1]}},
    }
    node = {"metadata": {"name": namespace}, "status": status}
    (await direct.http.post("/api/v1/nodes", json=node, raise_for_status=True)).release()
    yield namespace
    (await direct.http.delete(f"/api/v1/nodes/{namespace}")).release()
    await runner.cleanup()


async def test_passes_a_pod_exec_through(proxy, client, namespace, echoing_node):
    pods = f"/api/v1/namespaces/{namespace}/pods"
    spec = {"nodeName": echoing_node, "containers": [{"name": "main", "image": "none"}]}
    pod = {"metadata": {"name": "p"}, "spec": spec}
    (await client.http.post(pods, json=pod, raise_for_status=True)).release()

    path = f"{pods}/p/exec?command=cat&stdin=1&stdout=1"
    async with client.http.ws_connect(path, protocols=[EXEC_PROTOCOL]) as socket:
        assert socket.protocol == EXEC_PROTOCOL
        await socket.send_bytes(b"\x00hello")
        assert [message.data async for message in socket] == [b"\x01HELLO"]
    assert (await proxy.on(subresource="exec").seen()).status == 101
    (await client.http.delete(f"{pods}/p?gracePeriodSeconds=0")).release()
