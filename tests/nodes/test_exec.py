"""The fake kubelet's exec endpoint answers as the real one does."""

import json

import aiohttp

from fakes.sandboxes.exec_endpoint import ExecEndpoint
from fakes.waiting import eventually
from tests.nodes.builders import web_server

V4 = "v4.channel.k8s.io"
COMMAND = "command=sh&command=-c&command=exit+3"
HANDSHAKES = {
    "plain": (f"pod/main?output=1&{COMMAND}", "*/*", V4),
    "JSON only": (f"pod/main?output=1&{COMMAND}", "application/json", V4),
    "JSON first": (f"pod/main?output=1&{COMMAND}", "application/json, */*", V4),
    "no stream": (f"pod/main?{COMMAND}", "*/*", V4),
    "no such pod": (f"absent/main?output=1&{COMMAND}", "*/*", V4),
    "no such container": (f"pod/absent?output=1&{COMMAND}", "*/*", V4),
    "unknown protocol": (f"pod/main?output=1&{COMMAND}", "*/*", "v9.channel.k8s.io"),
}


async def outcome(url, accept, protocol):
    """The HTTP status of a refusal, or else the session's own."""
    async with aiohttp.ClientSession(headers={"Accept": accept}) as session:
        try:
            async with session.ws_connect(url, protocols=[protocol], ssl=False) as socket:
                frames = [frame.data async for frame in socket]
        except aiohttp.WSServerHandshakeError as error:
            return error.status
    status = json.loads(frames[-1][1:])
    return frames[:-1], frames[-1][0], status["status"], status["reason"], status["details"]


async def outcomes(kube, node, namespace):
    metadata = {"name": "pod", "namespace": namespace}
    spec = {"nodeName": node, "containers": [web_server()]}
    await kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    await eventually(lambda: kube.list("Pod", namespace, fields="status.phase=Running"))
    status = (await kube.get("Node", node))["status"]
    address, port = status["addresses"][0], status["daemonEndpoints"]["kubeletEndpoint"]["Port"]
    root = f"https://{address['address']}:{port}/exec/{namespace}"
    return {
        case: await outcome(f"{root}/{path}", *rest) for case, (path, *rest) in HANDSHAKES.items()
    }


async def test_each_handshake_has_the_same_outcome(kube, node, kubelets, kubelet, namespace):
    await kubelets.ready(node)
    real = await outcomes(kube, node, namespace)
    assert real["JSON only"] == 406
    await kubelet.add_node("fake")
    async with ExecEndpoint(kube, kubelet) as endpoint:
        endpoint.exit_code = 3
        assert await outcomes(kube, "fake", "default") == real
