"""Which proxy leads to the API server, by kubectl's rules. Python's own know no CIDRs."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from reconciler.kube.kubeconfig import Cluster, Unusable


def proxy_for(cluster: Cluster, env: Mapping[str, str]) -> URL | None:
    if cluster.proxy_url:
        return _parse(cluster.proxy_url, "proxy-url")
    server = URL(cluster.server)
    variable = f"{server.scheme.upper()}_PROXY"
    proxy, exceptions = (env.get(n) or env.get(n.lower(), "") for n in (variable, "NO_PROXY"))
    host = server.host or ""
    address = _address(host)
    if not proxy or host == "localhost" or (address and address.is_loopback):
        return None
    if any(_matches(entry.strip().lower(), host, server.port) for entry in exceptions.split(",")):
        return None
    return _parse(proxy if "://" in proxy else f"http://{proxy}", variable)


def _parse(text: str, source: str) -> URL:
    with suppress(ValueError):
        if (url := URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise Unusable(f"{source} must be an http:// or https:// URL; SOCKS is not supported")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(host)
    return None


def _matches(entry: str, host: str, port: int | None) -> bool:
    """Whether an entry of NO_PROXY covers a host: `*`, a CIDR, or an address or domain[:port]."""
    if entry == "*":
        return True
    address = _address(host)
    with suppress(ValueError):
        network = ip_network(entry, strict=False)
        return address is not None and address in network
    name, colon, only_port = entry.rpartition(":")
    if not colon:
        name = entry
    elif only_port not in ("", str(port)):
        return False
    if address:
        return address == _address(name.strip("[]"))
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return bool(name) and (host == name or host.endswith(f".{name}"))
