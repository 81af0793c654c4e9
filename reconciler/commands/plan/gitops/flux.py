"""Flux's Kustomizations and HelmReleases."""

import base64
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

import attrs
import msgspec

from reconciler.commands.plan.gitops import charts, names, programs
from reconciler.commands.plan.gitops.checkout import SOURCE_IGNORE, Checkout
from reconciler.commands.plan.gitops.names import Name, items, mapping, text
from reconciler.commands.plan.gitops.reading import Reading
from reconciler.commands.plan.gitops.recipes import Render, Revision
from reconciler.commands.plan.inputs import Source
from reconciler.commands.plan.tools import FLUX_KEY, Applier, Tool
from reconciler.kube import manifests
from reconciler.kube.kinds import SECRETS
from reconciler.kube.manifests import BadManifest
from reconciler.kube.objects import JSON

_VARIABLE = re.compile(rb"\$\{#?([A-Za-z_]\w*)")
# What `flux build` prints in place of an encrypted value.
_MASKS = (b"**SOPS**", base64.b64encode(b"**SOPS**"), base64.b64encode(b'{"mask":"**SOPS**"}'))


def applier(source: Source, *, going: bool) -> Applier:
    name, spec = Name.of(source), mapping(source.body, "spec")
    if name.is_a(names.HELM_RELEASES):
        return Applier(
            Tool.HELM, str(name), prunes=not (going and spec.get("suspend")), going=going
        )
    prunes = bool(spec.get("prune"))
    if going:
        policy = text(spec, "deletionPolicy") or "MirrorPrune"
        prunes = prunes if policy == "MirrorPrune" else policy != "Orphan"
        prunes = prunes and not spec.get("suspend")
    return Applier(Tool.FLUX, str(name), prunes, going, force=bool(spec.get("force")))


async def _source(
    name: Name, reference: JSON, path: str, revision: Revision, reading: Reading
) -> tuple[Checkout, Path] | None:
    """The folder that it syncs, if that may be in this repository. Any doubt is an obstacle."""
    wanted = name.referred(reference)
    found = await revision.refer(wanted, reading)
    spec, tree = mapping(found.body if found else {}, "spec"), revision.tree
    if tree is None:
        revision.folder(None, path, reading)
        return None
    ref = mapping(spec, "ref")
    branch = text(ref, "name") or text(ref, "branch")
    ours = wanted.is_a(names.GIT_REPOSITORIES) and revision.origin.may_be(text(spec, "url"))
    if not ours:
        reading.obstacles.append(f"its source is {wanted}")
        # A generator in the cluster makes such an artifact, often from this very repository.
        reading.open_ended = wanted.kind == "ExternalArtifact"
        if not path.strip("./"):
            return None
    elif any(map(ref.get, ("commit", "semver", "tag"))) or branch.startswith("refs/tags/"):
        reading.obstacles.append(f"{wanted} is pinned to a tag or a commit")
        return None
    elif not revision.origin.follows(branch):
        reading.obstacles.append(f"{wanted} follows the branch {branch}")
    elif spec.get("include") or spec.get("sparseCheckout"):
        reading.obstacles.append(f"{wanted} uses include or sparseCheckout")
    if (tree.root / SOURCE_IGNORE).is_file():
        reading.file(tree, tree.root, SOURCE_IGNORE)
    tree = await tree.as_flux_source(text(spec, "ignore"))
    folder = revision.folder(tree, path, reading)
    return (tree, folder) if folder else None


@attrs.define
class _Variables:
    """Those of `postBuild`. A Secret's values are never used, so that none can be printed."""

    known: dict[str, str] = attrs.field(factory=dict)
    secret: set[str] = attrs.field(factory=set)
    unlisted: bool = False
    """A source that we cannot read may define any other."""
    digest: bytes = b""
    """Of the Secrets."""

    def hidden_in(self, content: bytes) -> set[str]:
        used = {each.decode() for each in _VARIABLE.findall(content)} - self.known.keys()
        return used if self.unlisted else used & self.secret


async def _variables(name: Name, post: JSON, revision: Revision, reading: Reading) -> _Variables:
    found = _Variables()
    for reference in items(post, "substituteFrom"):
        wanted = name.referred(reference)._replace(namespace=name.namespace)
        source = await revision.refer(wanted, reading)
        body = source.body if source else {}
        data = mapping(body, "data") | mapping(body, "stringData")
        if revision.is_sealed(wanted, source):
            found.known = {k: v for k, v in found.known.items() if k not in data}
            found.secret |= data.keys()
            found.unlisted |= not data
            found.digest += source.json + source.hidden.encode() if source else b""
        elif source:
            found.known |= {key: str(value) for key, value in data.items()}
        elif not mapping(reference).get("optional"):
            reading.faults.append(f"{wanted} is in neither the repository nor the cluster")
    found.known |= mapping(post, "substitute")
    return found


async def kustomization(source: Source, revision: Revision, reading: Reading) -> Render | None:
    name, spec = Name.of(source), mapping(source.body, "spec")
    variables = await _variables(name, mapping(spec, "postBuild"), revision, reading)
    if spec.get("kubeConfig"):
        reading.obstacles.append("it applies to another cluster")
    place = await _source(name, mapping(spec, "sourceRef"), text(spec, "path"), revision, reading)
    if place is None:
        return None
    tree, folder = place
    found = list(reading.scan(tree, folder, (".yaml", ".yml")))
    for each in items(spec, "components"):
        path = reading.locate(tree, folder, str(each))
        if path and (path.exists() or not spec.get("ignoreMissingComponents")):
            reading.fields(tree, folder, {"components": [each]})
    for path in folder.rglob(SOURCE_IGNORE) if found else ():
        reading.file(tree, path.parent, path.name)

    async def build(substitute: JSON | None) -> list[Source]:
        home, own = tree.new_folder(), {k: v for k, v in spec.items() if k != "postBuild"}
        if substitute is not None:
            own["postBuild"] = mapping(spec, "postBuild") | {"substitute": substitute}
        metadata = {"name": name.name, "namespace": name.namespace}
        head = {"apiVersion": names.KUSTOMIZATIONS.api_version, "kind": name.kind}
        (home / "it.json").write_bytes(
            msgspec.json.encode(head | {"metadata": metadata, "spec": own})
        )
        return await programs.render(
            *("flux", "build", "kustomization", "--dry-run", f"--path={folder}"),
            *(f"--kustomization-file={home / 'it.json'}", f"--namespace={name.namespace}"),
            *("--", name.name),
            home=home,
            where=tree.relative(folder),
        )

    async def render() -> list[Source]:
        if not (found or (spec.get("components") and folder.is_dir())):
            return []
        if not (variables.secret or variables.unlisted):
            built = await build(variables.known if "postBuild" in spec else None)
            return [_with_digest(each, reading) for each in built]
        raw = await build(None)
        hidden = [_substituted(each) and variables.hidden_in(each.json) for each in raw]
        stand_ins = dict.fromkeys((v for each in hidden if each for v in each), "unknown")
        built = await build(stand_ins | variables.known)
        return [
            _with_digest(each, reading, before.json + variables.digest if uses else b"")
            for each, before, uses in zip(built, raw, hidden, strict=True)
        ]

    return render


def _substituted(source: Source) -> bool:
    metadata = source.body["metadata"]
    marks = (text(metadata, part, f"{FLUX_KEY}substitute") for part in ("labels", "annotations"))
    return "disabled" not in marks


def _with_digest(source: Source, reading: Reading, hidden: bytes = b"") -> Source:
    if source.kind == SECRETS.kind and any(each in source.json for each in _MASKS):
        hidden += b"masked" + b"".join(_encrypted(source.name, reading))
    return source._replace(hidden=hashlib.sha256(hidden).hexdigest()) if hidden else source


def _encrypted(secret: str, reading: Reading) -> Iterator[bytes]:
    """What a masked Secret may be made of: its manifests, and files for a `secretGenerator`."""
    for _, path in sorted(reading.files.items()):
        content = path.read_bytes()
        if b"ENC[" in content or b"Secret" in content:
            try:
                found = (each.body for each in manifests.in_file(path))
                own = [
                    e
                    for e in found
                    if e["kind"] == SECRETS.kind and text(e, "metadata", "name") in secret
                ]
                yield from map(msgspec.json.encode, own)
            except BadManifest:
                yield content


async def helm_release(source: Source, revision: Revision, reading: Reading) -> Render | None:
    name, spec = Name.of(source), mapping(source.body, "spec")
    values: list[charts.Values] = []
    for reference in items(spec, "valuesFrom"):
        wanted = name.referred(reference)
        found = await revision.refer(wanted, reading)
        if revision.is_sealed(wanted, found) or text(reference, "targetPath"):
            reading.obstacles.append(f"it takes values from {wanted}")
        elif found:
            values.append(text(found.body, "data", text(reference, "valuesKey") or "values.yaml"))
        elif not mapping(reference).get("optional"):
            reading.faults.append(f"{wanted} is in neither the repository nor the cluster")
    chart = mapping(spec, "chart", "spec")
    reference = mapping(spec, "chartRef") or mapping(chart, "sourceRef")
    if text(reference, "kind") in ("HelmRepository", "OCIRepository", "HelmChart"):
        await revision.refer(wanted := name.referred(reference), reading)
        reading.obstacles.insert(0, f"its chart comes from {wanted}")
        return None
    if (place := await _source(name, reference, text(chart, "chart"), revision, reading)) is None:
        return None
    tree, folder = place
    for each in items(chart, "valuesFiles"):
        reading.file(tree, tree.root, f"./{each}")
    for field in ("kubeConfig", "postRenderers", "commonMetadata", "valuesFiles"):
        if spec.get(field) or chart.get(field):
            reading.obstacles.append(f"it uses {field}")
    target = text(spec, "targetNamespace")
    return charts.prepare(
        tree,
        folder,
        reading,
        revision.cluster,
        release=text(spec, "releaseName") or "-".join(filter(None, (target, name.name))),
        namespace=target or name.namespace,
        values=[*values, mapping(spec, "values")],
        flags=["--skip-tests"],
    )
