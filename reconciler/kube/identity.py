"""What a request presents: the headers and the certificates for a kubeconfig's user."""

import base64
import ssl
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import attrs
import msgspec
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import KubeConfigLoader

from reconciler.kube.exec_plugin import Issued
from reconciler.kube.kubeconfig import AuthProvider, Cluster, Unusable, User

Headers = tuple[tuple[str, str], ...]


@attrs.frozen(repr=False)
class Tls:
    """A connection's TLS set-up. Two are equal while their certificates are, so a pool is kept."""

    configuration: Configuration = attrs.field(eq=False)
    contents: tuple[bytes, ...]


@attrs.frozen(repr=False, eq=False)
class Identity:
    headers: Headers
    tls: Tls


def needs_plugin(cluster: Cluster, user: User) -> bool:
    """Whether to run the user's `exec` plugin. Any other credential wins over it."""
    certificate = user.client_certificate or user.client_certificate_data
    return _secure(cluster) and not (user.token or user.token_file or user.username or certificate)


def _secure(cluster: Cluster) -> bool:
    return cluster.server.startswith("https://")


async def identity(cluster: Cluster, user: User, issued: Issued | None) -> Identity:
    headers = list(_impersonation(user))
    if not _secure(cluster):  # kubectl sends no credential in the clear.
        user = User()
    if issued:
        user = User(
            token=issued.token or "",
            client_certificate_data=_base64(issued.client_certificate_data or ""),
            client_key_data=_base64(issued.client_key_data or ""),
        )
    if authorization := _authorization(user):
        headers.append(("Authorization", authorization))
    for name, value in headers:
        if not value.isprintable():
            field = "the token" if name == "Authorization" else "`as`, or one of its fields,"
            raise Unusable(f"{field} has a line break or a control character")
    return Identity(tuple(headers), await _tls(cluster, user))


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _impersonation(user: User) -> Iterator[tuple[str, str]]:
    if user.as_user:
        yield "Impersonate-User", user.as_user
    if user.as_uid:
        yield "Impersonate-Uid", user.as_uid
    for group in user.as_groups:
        yield "Impersonate-Group", group
    for key, values in user.as_user_extra.items():
        for value in values:
            yield f"Impersonate-Extra-{quote(key, safe='')}", value


def _authorization(user: User) -> str | None:
    if user.token_file:
        if not (token := _file(user.token_file, "tokenFile").decode(errors="replace").strip()):
            raise Unusable(f"tokenFile {user.token_file!r} is empty")
        return f"Bearer {token}"
    if user.token:
        return f"Bearer {user.token.strip()}"
    if user.username:
        return f"Basic {_base64(f'{user.username}:{user.password}')}"
    return f"Bearer {_id_token(user.auth_provider)}" if user.auth_provider else None


def _id_token(provider: AuthProvider) -> str:
    """The current OIDC token. A refresh could spend the refresh token, so we make none."""
    if provider.name != "oidc":
        raise Unusable(f"auth-provider {provider.name!r} is not supported; use an exec plugin")
    token = provider.config.get("id-token", "")
    with suppress(ValueError, LookupError, TypeError):
        claims = msgspec.json.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        if claims["exp"] > time.time():
            return token
    raise Unusable("auth-provider has no current id-token; any kubectl request will renew it")


def _file(path: str, field: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        # Without the path, where people paste what belongs in the `-data` field.
        raise Unusable(f"cannot read the file that {field} names: {error.strerror}") from None


async def _tls(cluster: Cluster, user: User) -> Tls:
    sources = {
        "certificate-authority": (
            cluster.certificate_authority,
            cluster.certificate_authority_data,
        ),
        "client-certificate": (user.client_certificate, user.client_certificate_data),
        "client-key": (user.client_key, user.client_key_data),
    }
    fields: dict[str, object] = {
        "server": cluster.server,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
    }
    contents = [bytes(cluster.insecure_skip_tls_verify)]
    for field, (path, data) in sources.items():
        if path:
            fields[field] = path
            contents.append(_file(path, field))
        elif data:
            fields[f"{field}-data"] = data
            try:
                contents.append(base64.b64decode(data))
            except ValueError:
                raise Unusable(f"{field}-data is not base64") from None

    # The library takes from each entry the fields that belong there.
    kubeconfig = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": fields}],
        "users": [{"name": "only", "user": fields}],
    }
    configuration = Configuration()
    await KubeConfigLoader(kubeconfig, "only").load_and_set(configuration)
    # From 3.13, Python demands key identifiers that older clusters' CAs lack. Go does not.
    configuration.disable_strict_ssl_verification = True
    _check(configuration)
    return Tls(configuration, tuple(contents))


def _check(configuration: Configuration) -> None:
    """Load the certificates, so that a bad one fails now, by name, and not inside a request."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if configuration.ssl_ca_cert:
            context.load_verify_locations(configuration.ssl_ca_cert)
    except ssl.SSLError:
        raise Unusable("certificate-authority is not a PEM certificate") from None
    try:
        if configuration.cert_file:
            context.load_cert_chain(configuration.cert_file, configuration.key_file, password="")
    except ssl.SSLError:
        raise Unusable("client-certificate and client-key are not an unencrypted pair") from None
