"""A class's user data. It holds join tokens, so it is read when needed and never kept."""

import base64
import re

from msgspec import field

from reconciler.features.hetzner.drift.classes import USER_DATA, user_data_ready
from reconciler.features.hetzner.kinds.readiness import false
from reconciler.features.hetzner.kinds.specs import MAX_USER_DATA, SecretRef
from reconciler.features.hetzner.kinds.views import CLASSES, NodeClass
from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.conditions import Condition
from reconciler.kube.kinds import SECRETS
from reconciler.kube.objects import Key, Object, View
from reconciler.settings import Secret, namespace_name, object_name

KEY_MISSING = "UserDataSecretKeyMissing"
TOO_LARGE = false(USER_DATA, "UserDataTooLarge", "Hetzner takes at most 32 KiB of user data")
_HOLDS_TOKEN = false(
    USER_DATA,
    "UserDataHoldsToken",
    "the user data holds the Hetzner token, and every pod on a server can read its user data",
)


class _Secret(Object, frozen=True):
    resource = SECRETS
    data: dict[str, bytes] = field(default_factory=dict)


class _InlineSpec(View, frozen=True):
    user_data: str = ""


class _Inline(Object, frozen=True):
    resource = CLASSES
    spec: _InlineSpec = _InlineSpec()


async def read(
    api: Client, node_class: NodeClass, token: Secret | None
) -> tuple[Condition, Secret]:
    """The class's `UserDataReady`, and the text if that holds."""
    if ref := node_class.spec.user_data_secret_ref:
        data = await _from_secret(api, ref)
    elif live := await api.get(_Inline, node_class.key):
        data = live.spec.user_data.encode()
    else:
        raise errors.Failure(f"{node_class.ref} has just been deleted")
    if isinstance(data, Condition):
        return data, Secret("")
    if len(data) > MAX_USER_DATA:
        return TOO_LARGE, Secret("")
    if holds_token(data, token):
        return _HOLDS_TOKEN, Secret("")
    try:
        return user_data_ready(node_class), Secret(data.decode())
    except UnicodeDecodeError:
        return false(USER_DATA, "UserDataNotText", "the user data is not UTF-8"), Secret("")


def holds_token(data: bytes, ours: Secret | None) -> bool:
    """Ours, plain or in base64. Or any token by itself, since our file lags a rotation."""
    if re.fullmatch(rb"[A-Za-z0-9]{64}", data.strip()):
        return True
    if ours is None:
        return False
    token = ours.value.encode()
    # The last characters of the encoding depend on whether a newline followed.
    return token in data or base64.b64encode(token[: len(token) // 3 * 3]) in data


async def _from_secret(api: Client, ref: SecretRef) -> bytes | Condition:
    if not (ref.namespace and ref.name and ref.key):
        message = "userDataSecretRef needs a namespace, a name and a key"
        return false(USER_DATA, "UserDataSecretRefIncomplete", message)
    key = Key(ref.namespace, ref.name)
    try:
        secret = await api.get(_Secret, Key(namespace_name(key.namespace), object_name(key.name)))
    except ValueError:
        secret = None
    except errors.Failure as error:
        return false(
            USER_DATA, "UserDataSecretLookupFailed", f"Secret {key} cannot be read: {error}"
        )
    if secret is None:
        return false(USER_DATA, "UserDataSecretNotFound", f"Secret {key} does not exist")
    if ref.key not in secret.data:
        return false(USER_DATA, KEY_MISSING, f"Secret {key} has no key {ref.key!r}")
    empty = false(
        USER_DATA, "UserDataSecretValueEmpty", f"key {ref.key!r} of Secret {key} is empty"
    )
    return secret.data[ref.key] or empty
