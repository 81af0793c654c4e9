"""Proxies: which one is chosen, against kubectl, and what passes through one."""

import asyncio
import contextlib
import json
import os
import subprocess

import pytest

from fakes.cluster.binaries import program
from fakes.cluster.ports import LOOPBACK, Port
from reconciler.kube import errors
from reconciler.kube.kubeconfig import Cluster
from reconciler.kube.proxies import proxy_for
from reconciler.settings import Target
from tests.connecting.home import SECRET, b64

pytestmark = pytest.mark.slow

SERVERS = ("10.96.0.1", "[fd00::1]:6443", "api.corp.test:6443")
NO_PROXY = [
    *("", "*", "other, *", "10.96.0.0/12", "10.96.0.9/12", "10.0.0.0/16,fd00::/8", "10.96.0.1"),
    *("10.96.0.1:443", "10.96.0.1:80", "0.1", "fd00:0::1", "[fd00::1]:6443", "[fd00::1]:443"),
    *("corp.test", ".corp.test", "*.corp.test", "orp.test", ".api.corp.test", " API.Corp.test "),
    *("corp.test:6443", "corp.test:443", ",,"),
]
PROXY = f"{LOOPBACK}:3128"
ENVIRONMENTS = [
    *({"HTTPS_PROXY": f"http://{PROXY}", "NO_PROXY": each} for each in NO_PROXY),
    {"https_proxy": PROXY},
    {"HTTP_PROXY": PROXY, "ALL_PROXY": PROXY},
    {"HTTPS_PROXY": PROXY, "no_proxy": "*"},
    {"HTTPS_PROXY": PROXY, "NO_PROXY": "other", "no_proxy": "*"},
]
# An empty network namespace, where every dial fails and kubectl's error says what it tried.
ISOLATED = ("unshare", "--map-root-user", "--net")


@pytest.mark.parametrize("server", SERVERS)
def test_we_take_the_proxy_when_kubectl_does(tmp_path, server):
    if subprocess.run(f"{' '.join(ISOLATED)} true", shell=True).returncode:
        pytest.skip("needs network namespaces")
    url = f"https://{server}"
    kubectl = [*ISOLATED, program("kubectl"), f"--server={url}", "--token=x", "get", "--raw=/"]
    base = {"PATH": os.defpath, "HOME": str(tmp_path), "GODEBUG": "netdns=go"}
    theirs, ours = {}, {}
    for env in ENVIRONMENTS:
        error = subprocess.run(kubectl, env=base | env, capture_output=True, text=True).stderr
        assert "dial tcp" in error
        theirs[json.dumps(env)] = "proxyconnect" in error
        ours[json.dumps(env)] = proxy_for(Cluster(server=url), env) is not None
    assert ours == theirs
    assert set(ours.values()) == {True, False}


@pytest.fixture
async def proxy(staging):
    """It tunnels to the staging cluster, for whoever has the password."""

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(reader, writer):
        if b64(f"me:{SECRET}".encode()).encode() not in await reader.readuntil(b"\r\n\r\n"):
            writer.write(b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n")
            return writer.close()
        back = await asyncio.open_connection(LOOPBACK, staging.url.rpartition(":")[2])
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return await asyncio.gather(copy(reader, back[1]), copy(back[0], writer))

    async with await asyncio.start_server(tunnel, LOOPBACK, 0) as server:
        yield f"{LOOPBACK}:{server.sockets[0].getsockname()[1]}"


@pytest.mark.min_kube("1.28")
async def test_proxy_url_is_taken_whatever_no_proxy_says(home, proxy):
    home.env["NO_PROXY"] = "*"
    cluster = {"server": home.prod.url, "proxy-url": f"http://me:{SECRET}@{proxy}"}
    target = Target(home.config(cluster=cluster))
    ours = await home.by_us(target)
    assert ours.server == "staging"  # Only the proxy leads there.
    assert ours == await home.by_kubectl(target)


async def test_an_error_names_the_proxy_and_not_its_password(home, proxy):
    with Port(closed=True) as nowhere:
        for address, cause in ((proxy, "407"), (nowhere.address, "Cannot connect")):
            target = Target(home.config(cluster={"proxy-url": f"http://you:{SECRET}@{address}"}))
            with pytest.raises(
                errors.Unreachable, match=f"proxy http://{address}: {cause}"
            ) as error:
                await home.by_us(target)
            assert SECRET not in str(error.value)
