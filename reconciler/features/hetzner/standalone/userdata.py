"""A class's user data. It holds join tokens, so it is read when needed and never kept."""

from msgspec import field

from reconciler.features.hetzner.outcomes import Outcome, false
from reconciler.features.hetzner.specs import SecretRef
from reconciler.features.hetzner.views import CLASSES, NodeClass
from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.kinds import SECRETS
from reconciler.kube.objects import Key, Object, View
from reconciler.settings import Secret, namespace_name, object_name

_LIMIT = 32 * 1024


class _Secret(Object, frozen=True):
    resource = SECRETS
    data: dict[str, bytes] = field(default_factory=dict)


class _InlineSpec(View, frozen=True):
    user_data: str = ""


class _Inline(Object, frozen=True):
    resource = CLASSES
    spec: _InlineSpec = _InlineSpec()


async def read(api: Client, node_class: NodeClass) -> tuple[Outcome, Secret]:
    """The class's `UserDataReady`, and the text if that holds."""
    if ref := node_class.spec.user_data_secret_ref:
        source, data = "UserDataFromSecret", await _from_secret(api, ref)
    elif live := await api.get(_Inline, node_class.key):
        source, data = "UserDataInline", live.spec.user_data.encode()
    else:
        raise errors.Failure(f"{node_class.ref} has just been deleted")
    if isinstance(data, Outcome):
        return data, Secret("")
    if len(data) > _LIMIT:
        return false("UserDataTooLarge", "Hetzner takes at most 32 KiB of user data"), Secret("")
    try:
        return Outcome("True", source), Secret(data.decode())
    except UnicodeDecodeError:
        return false("UserDataNotText", "the user data is not UTF-8"), Secret("")


async def _from_secret(api: Client, ref: SecretRef) -> bytes | Outcome:
    if not (ref.namespace and ref.name and ref.key):
        message = "userDataSecretRef needs a namespace, a name and a key"
        return false("UserDataSecretRefIncomplete", message)
    key = Key(ref.namespace, ref.name)
    try:
        secret = await api.get(_Secret, Key(namespace_name(key.namespace), object_name(key.name)))
    except ValueError:
        secret = None
    except errors.Failure as error:
        return false("UserDataSecretLookupFailed", f"Secret {key} cannot be read: {error}")
    if secret is None:
        return false("UserDataSecretNotFound", f"Secret {key} does not exist")
    if ref.key not in secret.data:
        return false("UserDataSecretKeyMissing", f"Secret {key} has no key {ref.key!r}")
    empty = false("UserDataSecretValueEmpty", f"key {ref.key!r} of Secret {key} is empty")
    return secret.data[ref.key] or empty
