"""Kubeconfig files, merged and checked by kubectl's rules.

The Kubernetes client has a reader of its own. But it lets the last file win, knows nothing of
impersonation, and quotes whole entries, tokens included, in its errors.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import attrs
import msgspec
import yaml
from yarl import URL


class Unusable(Exception):
    """A kubeconfig cannot be used. It names the field at fault, and never quotes a credential."""


class _Fields(msgspec.Struct, frozen=True, rename="kebab"):
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


_F = TypeVar("_F", bound=_Fields)


class Extension(_Fields, frozen=True):
    name: str = ""
    extension: Any = None


class Cluster(_Fields, frozen=True):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()


class Variable(_Fields, frozen=True):
    name: str = ""
    value: str = ""


class Exec(_Fields, frozen=True, rename="camel"):
    api_version: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class AuthProvider(_Fields, frozen=True):
    name: str = ""
    config: dict[str, str] = {}


class User(_Fields, frozen=True):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(name="tokenFile", default="")
    username: str = ""
    password: str = ""
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None
    as_user: str = msgspec.field(name="as", default="")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}
    extensions: tuple[Extension, ...] = ()


class Context(_Fields, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""
    extensions: tuple[Extension, ...] = ()


class _Named(_Fields, frozen=True):
    name: str = ""
    cluster: dict[str, Any] = {}
    user: dict[str, Any] = {}
    context: dict[str, Any] = {}


class _File(_Fields, frozen=True):
    current_context: str = ""
    clusters: tuple[_Named, ...] = ()
    users: tuple[_Named, ...] = ()
    contexts: tuple[_Named, ...] = ()


class _Entry(NamedTuple):
    title: str
    fields: dict[str, Any]
    folder: Path
    """Of its file, which its paths are relative to."""


@attrs.frozen
class Selection:
    """One context, with its cluster and its user. Their paths are absolute."""

    context: str
    namespace: str
    cluster: Cluster
    user: User
    ignored: tuple[str, ...] = ()
    """Fields that kubectl does not know either."""


class NoContext(Unusable):
    pass


def select(paths: Sequence[Path], context: str = "") -> Selection:
    """Pick a context from the files that exist. The first to have a name or a choice wins."""
    files = {path: _read(path) for path in paths if path.exists()}
    if not files:
        raise NoContext("there is no such file")
    context = context or next((f.current_context for f in files.values() if f.current_context), "")
    if not context:
        raise NoContext("it has no current-context; set one, or pass --context")

    entry = _find(files, "context", context)
    chosen = _convert(entry.fields, Context, entry.title)
    ignored = list(_unknown(entry.fields, Context, entry.title))
    entry = _find(files, "cluster", chosen.cluster)
    cluster = _cluster(entry)
    ignored += _unknown(entry.fields, Cluster, entry.title)
    user = User()
    if chosen.user:
        entry = _find(files, "user", chosen.user)
        user = _user(entry)
        ignored += _unknown(entry.fields, User, entry.title)
        ignored += _unknown(entry.fields.get("exec", {}), Exec, f"the exec of {entry.title}")
    return Selection(context, chosen.namespace, cluster, user, tuple(ignored))


class _Loader(yaml.CSafeLoader):
    """Reads YAML as kubectl does, to which a date is a string."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _loader, node: node.value)


def _read(path: Path) -> _File:
    try:
        document = _without_nulls(next(yaml.load_all(path.read_bytes(), _Loader), None) or {})
    except OSError as error:
        raise Unusable(f"{path}: {error.strerror}") from None
    except Exception as error:  # Its text may quote the line with the token.
        mark = getattr(error, "problem_mark", None)
        raise Unusable(f"{path}: {f'line {mark.line + 1}' if mark else 'it'} is not YAML") from None
    return _convert(document, _File, str(path))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _convert(fields: Any, shape: type[_F], title: str) -> _F:
    try:
        return msgspec.convert(fields, shape)
    except msgspec.ValidationError as error:  # It names types and fields, but no value.
        raise Unusable(f"{title}: {error}") from None


def _find(
    files: dict[Path, _File], kind: Literal["cluster", "user", "context"], name: str
) -> _Entry:
    for path, file in files.items():
        found = [getattr(each, kind) for each in getattr(file, f"{kind}s") if each.name == name]
        if len(found) > 1:
            raise Unusable(f"{path}: {kind}s has the name {name!r} twice")
        if found:
            return _Entry(f"{kind} {name!r}", found[0], path.absolute().parent)
    raise Unusable(f"it has no {kind} named {name!r}")


def _unknown(fields: dict[str, Any], shape: type[_Fields], title: str) -> Iterator[str]:
    known = {field.encode_name for field in msgspec.structs.fields(shape)}
    for name in sorted(fields.keys() - known):
        # With a space missing, `token:abc` is a field's name.
        shown = f" {name!r}" if re.fullmatch(r"[-_A-Za-z]{1,30}", name) else ""
        yield f"the unknown field{shown} of {title}"


def _refuse(entry: _Entry, faults: dict[str, object]) -> None:
    for fault, applies in faults.items():
        if applies:
            raise Unusable(f"{entry.title}: {fault}")


def _beside(entry: _Entry, path: str) -> str:
    return path and str(entry.folder / path)


def _is_server(text: str) -> bool:
    with suppress(ValueError):
        return bool(re.fullmatch(r"https?://[^/@?#\s]+(/[^@?#\s]*)?", text) and URL(text).host)
    return False


def _cluster(entry: _Entry) -> Cluster:
    cluster = _convert(entry.fields, Cluster, entry.title)
    file, data = cluster.certificate_authority, cluster.certificate_authority_data
    faults: dict[str, object] = {
        "server must be an http:// or https:// URL, with no password or query": (
            not _is_server(cluster.server)
        ),
        "certificate-authority and certificate-authority-data exclude each other": file and data,
        "insecure-skip-tls-verify and a certificate-authority exclude each other": (
            cluster.insecure_skip_tls_verify and (file or data)
        ),
    }
    _refuse(entry, faults)
    return msgspec.structs.replace(
        cluster, server=cluster.server.rstrip("/"), certificate_authority=_beside(entry, file)
    )


def _user(entry: _Entry) -> User:
    user = _convert(entry.fields, User, entry.title)
    faults: dict[str, object] = {
        "client-certificate and client-certificate-data exclude each other": (
            user.client_certificate and user.client_certificate_data
        ),
        "client-key and client-key-data exclude each other": (
            user.client_key and user.client_key_data
        ),
        "a client-certificate needs a client-key": (
            (user.client_certificate or user.client_certificate_data)
            and not (user.client_key or user.client_key_data)
        ),
        "a token and a username or password exclude each other": (
            (user.token or user.token_file) and (user.username or user.password)
        ),
        "exec and auth-provider exclude each other": user.exec and user.auth_provider,
        "as-uid, as-groups and as-user-extra need `as`": (
            not user.as_user and (user.as_uid or user.as_groups or user.as_user_extra)
        ),
    }
    _refuse(entry, faults)
    plugin = user.exec
    if plugin and "/" in plugin.command:  # A bare name is looked for on PATH.
        plugin = msgspec.structs.replace(plugin, command=_beside(entry, plugin.command))
    return msgspec.structs.replace(
        user,
        client_certificate=_beside(entry, user.client_certificate),
        client_key=_beside(entry, user.client_key),
        token_file=_beside(entry, user.token_file),
        exec=plugin,
    )
