"""A faulty network: a TLS reverse proxy on loopback, before the real API server.

    async with FaultProxy(plane) as proxy:  # Dial proxy.url and trust plane.ca_file.
        nodes = proxy.on(resource="nodes")
        await nodes.watching()

        held = nodes.hold_events()
        ...                                 # Change something behind the client's back.
        await nodes.expire().wait()         # An in-stream 410.
        held.release()

        proxy.on(method="PATCH").answer(429, headers={"Retry-After": "1"}, times=3)
        proxy.on(continued=True).answer(410)
        proxy.on(subresource="status").after_write(kill_the_client)

        await proxy.down()
        await proxy.up()
        assert [request.name for request in nodes.requests if request.write] == ["a"]

`Traffic` lists the faults. Each returns a `Rule`, which tells when it fired.
"""

from fakes.proxy.request import Request
from fakes.proxy.rules import Rule
from fakes.proxy.server import FaultProxy
from fakes.proxy.traffic import Traffic

__all__ = ["FaultProxy", "Request", "Rule", "Traffic"]
