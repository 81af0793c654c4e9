import asyncio
import json

import pytest
from kubernetes_asyncio.client.rest import RESTClientObject

from reconciler.features.hypervisors.views import Hypervisor
from reconciler.kube import credentials, errors
from reconciler.kube.client import Scope, read_only
from reconciler.kube.credentials import Credentials
from reconciler.kube.kinds import SECRETS
from reconciler.kube.objects import Key, Resource, metadata_view
from reconciler.kube.selectors import named
from reconciler.settings import BadSettings
from reconciler.wiring import connect
from tests.wire import Map


async def stored(wire, name="a", **data):
    await wire.put(name, **data)
    return await wire.api.get(Map, wire.key(name))


async def test_a_delete_hits_only_the_object_that_was_decided_on(wire):
    old = await stored(wire)
    await wire.put("a", n="1")
    with pytest.raises(errors.Conflict):
        await wire.api.delete(old, unchanged=True)
    await wire.api.delete(old)
    await wire.api.delete(old)  # Already gone is success.
    new = await stored(wire)
    with pytest.raises(errors.Conflict):
        await wire.api.delete(old)
    assert await wire.api.get(Map, old.key) == new


async def test_a_patch_is_guarded_by_version_or_at_least_by_uid(wire):
    old = await stored(wire)
    await wire.put("a", n="1")
    with pytest.raises(errors.Conflict):
        await wire.api.add_finalizer(old, "x.io/ours")
    assert (await wire.api.patch(old, {"data": {"m": "2"}}, unchanged=False)).data == {
        "n": "1",
        "m": "2",
    }
    await wire.api.delete(old)
    await stored(wire)
    with pytest.raises(errors.Conflict):
        await wire.api.patch(old, {"data": {"m": "2"}}, unchanged=False)


async def test_other_parties_finalizers_survive_and_none_is_added_to_a_dying_object(wire):
    theirs = await wire.api.add_finalizer(await stored(wire), "x.io/theirs")
    both = await wire.api.add_finalizer(theirs, "x.io/ours")
    assert await wire.api.add_finalizer(both, "x.io/ours") is both
    assert (await wire.api.remove_finalizer(both, "x.io/ours")).metadata.finalizers == (
        "x.io/theirs",
    )
    await wire.api.delete(both)
    with pytest.raises(errors.Invalid):
        await wire.api.add_finalizer(await wire.api.get(Map, both.key), "x.io/ours")


async def test_status_goes_through_its_subresource_under_the_version_guard(wire, crds):
    await crds("hypervisor")
    body = {"metadata": {"name": "a"}, "spec": {}, "status": {"internalIp": "127.0.0.1"}}
    created = await wire.api.create(Hypervisor, body)
    assert created.status.internal_ip == ""
    written = await wire.api.patch_status(created, {"internalIp": "127.0.0.2"})
    assert (written.status.internal_ip, written.metadata.generation) == ("127.0.0.2", 1)
    with pytest.raises(errors.Conflict):
        await wire.api.patch_status(created, {"internalIp": "127.0.0.3"})


@pytest.mark.parametrize("version", ["absent.example.com/v1", "apps/v1"])
async def test_an_absent_kind_is_not_an_absent_object(wire, version):
    assert await wire.api.get(Map, wire.key("nothing")) is None
    with pytest.raises(errors.KindAbsent):
        await wire.api.get_json(Resource(version, "Thing", "things"), wire.key("a"))


async def test_a_short_retry_after_is_waited_out_unless_a_write_may_have_landed(wire):
    a, soon = await stored(wire), {"Retry-After": "1"}
    patches = wire.proxy.on(method="PATCH")
    patches.answer(429, headers=soon, times=2)
    a = await wire.api.patch(a, {"data": {"n": "1"}})
    assert patches.requests[2].time - patches.requests[0].time >= 1.99

    for status, headers in ((503, soon), (429, {"Retry-After": "60"})):
        patches.answer(status, headers=headers)
        with pytest.raises(errors.ApiError) as raised:
            await wire.api.patch(a, {"data": {"n": "2"}})
        assert raised.value.retry_after == int(headers["Retry-After"])
    assert len(patches.requests) == 5


@pytest.mark.parametrize("method", ["DELETE", "PUT"])
async def test_a_write_whose_reply_is_lost_is_not_resent_behind_the_guards_back(wire, method):
    a = await stored(wire)
    wire.proxy.on(method=method).lose_reply()
    body = {"metadata": a.key._asdict(), "data": {"n": "1"}}
    with pytest.raises(errors.Unreachable):
        await (wire.api.delete(a) if method == "DELETE" else wire.api.replace(Map, body))
    assert len(wire.proxy.on(method=method).requests) == 1


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_is_an_error_and_is_not_followed(wire, status):
    a = await stored(wire)
    elsewhere = {"Location": f"{wire.proxy.url}/version"}
    before = len(wire.proxy.requests)
    wire.proxy.on(name="a").answer(status, headers=elsewhere, times=None)
    for call in (wire.api.get(Map, a.key), wire.api.patch(a, {"data": {"n": "1"}})):
        with pytest.raises(errors.ApiError) as raised:
            await call
        assert raised.value.code == status
    assert len(wire.proxy.requests) == before + 2


async def test_the_library_sends_every_request_and_logs_no_body(wire, monkeypatch, caplog):
    sent, request = [], RESTClientObject.request

    def noting(self, method, *args, **kwargs):
        sent.append(method)
        return request(self, method, *args, **kwargs)

    monkeypatch.setattr(RESTClientObject, "request", noting)
    caplog.set_level("DEBUG", "kubernetes_asyncio")
    body = {"metadata": wire.key("a")._asdict(), "data": {"n": "hunter2 é😀"}}
    a = await wire.api.create(Map, body)
    assert (await wire.api.get(Map, a.key)).data == body["data"]
    scope = Scope(Map.resource, wire.namespace)
    async with wire.api.watch(scope, a.metadata.resource_version, 30) as lines:
        await wire.api.delete(a)
        assert b"DELETED" in await anext(lines)
    assert sent == [each.method for each in wire.proxy.requests] == ["POST", "GET", "GET", "DELETE"]
    assert "hunter2" not in caplog.text


async def test_the_guard_stops_every_kind_of_write_before_it_is_sent(wire):
    a = await stored(wire)
    wire.api.guard = read_only
    body = {"metadata": a.key._asdict()}
    api = wire.api
    writes = [api.create(Map, body), api.replace(Map, body), api.apply(Map, body)]
    writes += [api.patch(a, {}), api.delete(a), api.evict(a)]
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert {type(result) for result in results} == {errors.WriteRefused}
    assert wire.proxy.on(write=True).requests == []


@pytest.mark.parametrize("write", ["patch", "delete"])
async def test_a_lease_that_runs_out_while_we_connect_stops_the_write(wire, write):
    a = await stored(wire)

    def held_only_at_first():
        asked.append(True)
        if asked[1:]:
            read_only()

    asked, wire.api.guard = [], held_only_at_first
    with pytest.raises(errors.WriteRefused):
        await (wire.api.patch(a, {"data": {"n": "1"}}) if write == "patch" else wire.api.delete(a))
    assert await wire.api.get(Map, a.key) == a
    assert wire.proxy.on(write=True).requests == []


async def test_names_stay_text_in_paths_and_selectors(wire):
    await wire.put("a")
    assert await wire.api.get(Map, wire.key("a?x=#")) is None
    assert await wire.api.list(Map, wire.namespace, fields=[named("x,metadata.name!=y")]) == []
    with pytest.raises(ValueError, match="not an object name"):
        await wire.api.get(Map, wire.key(".."))


async def test_a_refused_secrets_values_are_not_in_the_error(wire):
    body = {"metadata": wire.key("s")._asdict(), "data": {"key": ["hunter2"]}}
    with pytest.raises(errors.ApiError) as raised:
        await wire.api.apply(metadata_view(SECRETS), body)
    assert "hunter2" not in repr(raised.value) + repr(raised.value.causes)


@pytest.mark.parametrize("source", ["pod", "tokenFile"])
async def test_a_rotated_token_is_read_after_a_401_and_every_minute(
    wire, plane, tmp_path, monkeypatch, source
):
    token = tmp_path / "token"
    token.write_text("expired\n")
    (tmp_path / "ca.crt").write_bytes(plane.ca_file.read_bytes())
    (tmp_path / "namespace").write_text("ours\n")
    port = wire.proxy.url.rpartition(":")[2]
    env = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": port}
    if source == "tokenFile":
        cluster = {"server": wire.proxy.url, "certificate-authority": "ca.crt"}
        context = {"cluster": "c", "user": "u", "namespace": "ours"}
        config = {
            "current-context": "x",
            "contexts": [{"name": "x", "context": context}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"tokenFile": "token"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        env = {"KUBECONFIG": str(tmp_path / "config")}
    loaded = await Credentials.load(env, tmp_path)
    assert loaded.namespace == "ours"
    await wire.kube.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": wire.key("b")._asdict()}
    )
    first, second = [await wire.kube.token(name, wire.namespace) for name in ("default", "b")]

    async with connect(loaded, timeout=30) as api:
        with pytest.raises(errors.Unauthorized):
            await api.ask("/api")
        token.write_text(first + "\n")
        await api.ask("/api")
        token.write_text(second)
        await api.ask("/api")
        monkeypatch.setattr(credentials, "_REREAD_SECONDS", 0)
        await api.ask("/api")
    assert [r.token for r in wire.proxy.requests] == [*["expired"] * 2, first, first, second]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "no such file"), ("users:\n- token: hunter2: [", "line 2"), ("{}", "kubeconfig")],
)
async def test_a_bad_kubeconfig_names_the_variable_and_quotes_nothing(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "config").write_text(content)
    with pytest.raises(BadSettings, match=f"^KUBECONFIG: .*{cause}") as raised:
        await Credentials.load({"KUBECONFIG": str(tmp_path / "config")})
    assert "hunter2" not in str(raised.value)


def test_a_key_reads_as_kubectl_writes_it():
    assert (str(Key("", "a")), str(Key("n", "a"))) == ("a", "n/a")
