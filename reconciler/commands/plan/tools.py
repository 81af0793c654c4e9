"""Which deployment tool applies an object, and what that tool's own marks tell it to do."""

import enum
from collections.abc import Iterator

import attrs

from reconciler.commands.plan.merging import methods
from reconciler.commands.plan.merging.methods import Method
from reconciler.kube.objects import JSON

FLUX_KEY = "kustomize.toolkit.fluxcd.io/"
_SYNC_OPTIONS = "argocd.argoproj.io/sync-options"
_ARGO_HOOK = "argocd.argoproj.io/hook"
_HELM_HOOK = "helm.sh/hook"
_HELM_POLICY = "helm.sh/resource-policy"
_FLUX_IGNORES = (("reconcile", "disabled"), ("ssa", "Ignore"))


class Tool(enum.StrEnum):
    FLUX = "Flux"
    ARGO = "Argo CD"
    HELM = "Helm"
    OTHER = "kubectl"
    """Or any other that honours no mark."""


@attrs.frozen
class Applier:
    """The Kustomization or Application that applies an object, or else just its tool.

    Each method that returns text names the mark or setting that decides, and is empty if none does.
    """

    tool: Tool
    name: str = ""
    """Empty if all that we know is the tool."""
    prunes: bool = True
    """Whether it deletes what has left it."""
    going: bool = False
    """It is itself deleted, and `prunes` says whether its objects go with it."""
    force: bool = False
    sync_options: frozenset[str] = frozenset()

    def keeps(self, live: JSON) -> str:
        """Why it does not delete an object that has left the files."""
        if not self.prunes:
            return f"{self.name} does not prune"
        helm = f"{_HELM_POLICY}: keep" if _annotation(live, _HELM_POLICY) == "keep" else ""
        if self.tool is Tool.FLUX:
            return _flux_mark(live, ("prune", "disabled"), *_FLUX_IGNORES)
        if self.tool is Tool.ARGO and self.going:
            if live["kind"] == "CustomResourceDefinition":
                return "Argo CD deletes no CRD with an Application"
            return self._switched_off("Delete", live) or helm
        if self.tool is Tool.ARGO:
            return self._switched_off("Prune", live)
        return helm if self.tool is Tool.HELM else ""

    def ignores(self, manifest: JSON, live: JSON | None) -> str:
        """Why it does not apply the manifest."""
        if self.tool is Tool.ARGO and _listed(manifest, _ARGO_HOOK) == {"Skip"}:
            return f"{_ARGO_HOOK}: Skip"
        if self.tool is not Tool.FLUX:
            return ""
        if live is None:
            return _flux_mark(manifest, *_FLUX_IGNORES)
        once = ("ssa", "IfNotPresent")
        return _flux_mark(manifest, *_FLUX_IGNORES, once) or _flux_mark(live, *_FLUX_IGNORES)

    def recreates(self, manifest: JSON, live: JSON) -> str:
        """Why each sync deletes the object and creates it again, changed or not."""
        hooks = {Tool.ARGO: (_ARGO_HOOK, _HELM_HOOK), Tool.HELM: (_HELM_HOOK,)}
        for key in hooks.get(self.tool, ()):
            if _listed(manifest, key) - {"crd-install"}:
                return key
        spared = live["kind"] in ("Namespace", "CustomResourceDefinition")
        forced = {"Force=true", "Replace=true"} <= self._options(manifest, live)
        return "Force=true,Replace=true" if forced and not spared else ""

    def forces(self, manifest: JSON, live: JSON) -> str:
        """Why it deletes the object and creates it again, if the server refuses the edit."""
        if self.tool is not Tool.FLUX:
            return "Force=true" if "Force=true" in self._options(manifest, live) else ""
        mark = ("force", "enabled")
        setting = f"force in {self.name}" if self.force else ""
        return setting or _flux_mark(manifest, mark) or _flux_mark(live, mark)

    def method(self, manifest: JSON, live: JSON | None) -> Method | None:
        """How it applies the manifest. None leaves that to the object's record."""
        options = self._options(manifest, live or manifest)
        if "Replace=true" in options:
            return Method("put", methods.ARGO)
        own = self._options(manifest)
        if "ServerSideApply=true" in own and "ServerSideApply=false" not in own:
            return Method("server-side", methods.ARGO, force=True)
        if not self.name or self.tool is Tool.HELM:
            return None
        if self.tool is Tool.FLUX:
            return Method("server-side", methods.FLUX, force=True)
        return Method("client-side")

    def _options(self, *objects: JSON) -> frozenset[str]:
        if self.tool is not Tool.ARGO:
            return frozenset()
        return self.sync_options.union(*(_listed(each, _SYNC_OPTIONS) for each in objects))

    def _switched_off(self, option: str, live: JSON) -> str:
        """The object's own value of an option overrides the Application's."""
        own = {each for each in _listed(live, _SYNC_OPTIONS) if each.startswith(f"{option}=")}
        return f"{option}=false" if f"{option}=false" in (own or self.sync_options) else ""


def infer(live: JSON | None, method: Method | None) -> list[Applier]:
    """Each tool that may apply the object: the one that the flags name, else those on record."""
    if method and method.style == "server-side":
        return [Applier(_tool_of(method.manager))]
    found = dict.fromkeys(map(_tool_of, methods.appliers(live))) if live else {}
    if method:  # Of the three, only Argo CD applies client-side.
        found = {tool: None for tool in found if tool in (Tool.ARGO, Tool.OTHER)}
    return [Applier(tool) for tool in found or [Tool.OTHER]]


def _tool_of(manager: str) -> Tool:
    if manager == methods.FLUX:
        return Tool.FLUX
    if manager.startswith("argocd"):
        return Tool.ARGO
    return Tool.HELM if manager in methods.HELM else Tool.OTHER


def _flux_mark(obj: JSON, *marks: tuple[str, str]) -> str:
    """Flux reads each from a label or an annotation, and its value in any case."""
    for name, value in marks:
        if value.lower() in (each.lower() for each in _values(obj, FLUX_KEY + name)):
            return f"{FLUX_KEY}{name}: {value}"
    return ""


def _values(
    obj: JSON, key: str, parts: tuple[str, ...] = ("labels", "annotations")
) -> Iterator[str]:
    for part in parts:
        if isinstance(found := obj["metadata"].get(part), dict) and key in found:
            yield str(found[key])


def _annotation(obj: JSON, key: str) -> str:
    return next(_values(obj, key, ("annotations",)), "")


def _listed(obj: JSON, key: str) -> set[str]:
    return {each.strip() for each in _annotation(obj, key).split(",")} - {""}
