"""The kinds of Flux and Argo CD, and how their objects refer to each other."""

from typing import Any, NamedTuple
from unicodedata import normalize

from reconciler.commands.plan.inputs import Source
from reconciler.kube.objects import JSON, Key, Ref, Resource

KUSTOMIZATIONS = Resource("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "kustomizations")
HELM_RELEASES = Resource("helm.toolkit.fluxcd.io/v2", "HelmRelease", "helmreleases")
GIT_REPOSITORIES = Resource("source.toolkit.fluxcd.io/v1", "GitRepository", "gitrepositories")
APPLICATIONS = Resource("argoproj.io/v1alpha1", "Application", "applications")
APPLICATION_SETS = Resource("argoproj.io/v1alpha1", "ApplicationSet", "applicationsets")

_APPLIERS = (KUSTOMIZATIONS, HELM_RELEASES, APPLICATIONS, APPLICATION_SETS)


class Name(NamedTuple):
    """An object of any kind, whichever version its manifest has."""

    group: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, source: Source) -> "Name":
        return cls(source.group, source.kind, source.namespace, source.name)

    @classmethod
    def at(cls, ref: Ref) -> "Name":
        return cls(ref.resource.group, ref.resource.kind, *ref.key)

    def is_a(self, *resources: Resource) -> bool:
        return any((self.group, self.kind) == (each.group, each.kind) for each in resources)

    @property
    def applies(self) -> bool:
        """Whether it stands for other objects."""
        return self.is_a(*_APPLIERS)

    @property
    def misspelt(self) -> bool:
        """Whether it would be such a kind, but for case or a stray character."""
        loose = self.group, "".join(filter(str.isalnum, normalize("NFKC", self.kind))).lower()
        return not self.applies and loose in ((e.group, e.kind.lower()) for e in _APPLIERS)

    def referred(self, reference: Any) -> "Name":
        """What a `sourceRef`, a `chartRef` or an entry of `valuesFrom` in this object names."""
        kind = text(reference, "kind")
        group = "" if kind in ("ConfigMap", "Secret") else GIT_REPOSITORIES.group
        namespace = text(reference, "namespace") or self.namespace
        return Name(group, kind, namespace, text(reference, "name"))

    def __str__(self) -> str:
        return f"{self.kind} {Key(self.namespace, self.name)}"


def resource_of(applier: Name) -> Resource:
    return next(each for each in _APPLIERS if applier.is_a(each))


# A pull request may put anything anywhere. These give an empty value for one of the wrong type.


def _at(value: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def mapping(value: Any, *path: str) -> JSON:
    return found if isinstance(found := _at(value, path), dict) else {}


def items(value: Any, *path: str) -> list[Any]:
    return found if isinstance(found := _at(value, path), list) else []


def text(value: Any, *path: str) -> str:
    return found if isinstance(found := _at(value, path), str) else ""
