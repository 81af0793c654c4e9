"""Judges the requests that would start a VM: a pinned create, a binding and a wake in place."""

from typing import NamedTuple, TypeVar

import msgspec

from reconciler.features.snapshot_cpu.classes import is_wake, refusal
from reconciler.features.snapshot_cpu.stores import Stores
from reconciler.features.snapshot_cpu.views import Node, Pod
from reconciler.kube.client import Client
from reconciler.kube.objects import Key, Object, View, with_metadata
from reconciler.settings import namespace_name, object_name

T = TypeVar("T")


class Malformed(Exception):
    """Not an AdmissionReview that an API server would send."""


class _Resource(View, frozen=True):
    resource: str
    group: str = ""


class Request(View, frozen=True):
    uid: str
    operation: str
    resource: _Resource
    sub_resource: str = ""
    namespace: str = ""
    object: msgspec.Raw = msgspec.Raw(b"null")
    old_object: msgspec.Raw = msgspec.Raw(b"null")


class _Review(View, frozen=True):
    api_version: str
    kind: str
    request: Request


class _Target(View, frozen=True):
    name: str


class _Binding(Object, frozen=True):
    target: _Target


class Refusal(NamedTuple):
    operation: str
    message: str


REVIEW = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}


def _decode(view: type[T], body: bytes | msgspec.Raw, what: str) -> T:
    try:
        return msgspec.json.decode(body, type=view)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Malformed(f"{what}: {error}") from None


def parse(body: bytes) -> Request:
    review = _decode(_Review, body, "the body")
    if {"apiVersion": review.api_version, "kind": review.kind} != REVIEW:
        raise Malformed(f"expected an {REVIEW['kind']} of {REVIEW['apiVersion']}")
    return review.request


def _can_exist(key: Key) -> bool:
    """The server asks us about a Binding before it finds out that the names in it are none."""
    try:
        return bool(object_name(key.name) and namespace_name(key.namespace or "none"))
    except ValueError:
        return False


class Judge:
    def __init__(self, stores: Stores, api: Client, own_namespace: str) -> None:
        self._stores = stores
        self._api = api
        self._own_namespace = own_namespace

    async def refusal(self, request: Request) -> Refusal | None:
        if request.resource.group or request.namespace == self._own_namespace:
            return None
        match request.operation, request.resource.resource, request.sub_resource:
            case "CREATE", "pods", "":
                pod = _decode(Pod, request.object, "request.object")
                # Older servers leave it out when the URL names it.
                pod = with_metadata(pod, namespace=request.namespace)
                return await self._judge("create", pod, pod.spec.node_name)
            case "UPDATE", "pods", "":
                pod = _decode(Pod, request.object, "request.object")
                if is_wake(_decode(Pod, request.old_object, "request.oldObject"), pod):
                    return await self._judge("wake", pod, pod.spec.node_name)
            case ("CREATE", "pods", "binding") | ("CREATE", "bindings", ""):
                binding = _decode(_Binding, request.object, "request.object")
                if bound := await self._pod(Key(request.namespace, binding.name), binding.uid):
                    return await self._judge("bind", bound, binding.target.name)
        return None

    async def _pod(self, key: Key, uid: str) -> Pod | None:
        # Without the uid, the stored pod may be an earlier one of the same name.
        if (pod := self._stores.pods.get(key)) and pod.uid == uid:
            return pod
        return await self._api.get(Pod, key) if _can_exist(key) else None

    async def _judge(self, operation: str, pod: Pod, name: str) -> Refusal | None:
        if not name or not pod.cpu_class:
            return None
        classes, key = self._stores.classes, Key("", name)
        node = self._stores.nodes.get(key)
        message = refusal(pod, name, classes.current(name, node))
        if message and _can_exist(key):
            # The Node, or its label, may be newer than our store.
            node = await self._api.get(Node, key)
            message = refusal(pod, name, classes.current(name, node))
        return Refusal(operation, message) if message else None
