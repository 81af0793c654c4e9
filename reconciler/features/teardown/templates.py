"""What a pod template cannot start without."""

from collections.abc import Iterator

import msgspec

from reconciler.features.teardown.views import SERVICE_ACCOUNTS
from reconciler.kube.kinds import CONFIG_MAPS, SECRETS
from reconciler.kube.objects import JSON, Key, Ref, Resource, View


class _Reference(View, frozen=True):
    name: str | None = None
    secret_name: str | None = None
    optional: bool | None = None


class _Source(View, frozen=True):
    """A volume, a projection, an `envFrom` entry or a `valueFrom`."""

    secret: _Reference | None = None
    secret_ref: _Reference | None = None
    secret_key_ref: _Reference | None = None
    config_map: _Reference | None = None
    config_map_ref: _Reference | None = None
    config_map_key_ref: _Reference | None = None


class _Projected(View, frozen=True):
    sources: list[_Source] | None = None


class _Volume(_Source, frozen=True):
    projected: _Projected | None = None


class _Variable(View, frozen=True):
    value_from: _Source | None = None


class _Container(View, frozen=True):
    env: list[_Variable] | None = None
    env_from: list[_Source] | None = None


class _PodSpec(View, frozen=True):
    service_account_name: str | None = None
    image_pull_secrets: list[_Reference] | None = None
    volumes: list[_Volume] | None = None
    init_containers: list[_Container] | None = None
    containers: list[_Container] | None = None


def is_name(text: str) -> bool:
    """The least that the server asks of a name; RBAC objects may have any other."""
    return text not in ("", ".", "..") and not {"/", "%"} & set(text)


def needs(pod_spec: JSON, namespace: str) -> list[Ref]:
    try:
        spec = msgspec.convert(pod_spec, _PodSpec)
    except msgspec.ValidationError as error:
        raise ValueError(f"spec.template.spec: {error}") from None
    found: dict[Ref, None] = {}
    for resource, reference in _references(spec):
        if reference and not reference.optional:
            if not is_name(name := reference.name or reference.secret_name or ""):
                raise ValueError(f"spec.template.spec refers to a {resource.kind} named {name!r}")
            found[Ref(resource, Key(namespace, name))] = None
    return list(found)


def _references(spec: _PodSpec) -> Iterator[tuple[Resource, _Reference | None]]:
    if spec.service_account_name not in (None, "", "default"):
        yield SERVICE_ACCOUNTS, _Reference(spec.service_account_name)
    yield from ((SECRETS, each) for each in spec.image_pull_secrets or () if each.name)
    for source in _sources(spec):
        yield SECRETS, source.secret or source.secret_ref or source.secret_key_ref
        yield CONFIG_MAPS, source.config_map or source.config_map_ref or source.config_map_key_ref


def _sources(spec: _PodSpec) -> Iterator[_Source]:
    for volume in spec.volumes or ():
        yield from (volume.projected.sources or ()) if volume.projected else [volume]
    for container in (*(spec.init_containers or ()), *(spec.containers or ())):
        yield from container.env_from or ()
        yield from (each.value_from for each in container.env or () if each.value_from)
