"""Renders a folder of plain manifests, or of a kustomization."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from reconciler.commands.plan.gitops import charts, programs
from reconciler.commands.plan.gitops.checkout import Checkout
from reconciler.commands.plan.gitops.cluster import Cluster
from reconciler.commands.plan.gitops.names import items
from reconciler.commands.plan.gitops.reading import Reading, kustomization_in
from reconciler.commands.plan.gitops.recipes import Render
from reconciler.commands.plan.inputs import Source, packed
from reconciler.kube import manifests
from reconciler.kube.manifests import BadManifest
from reconciler.kube.objects import JSON

SUFFIXES = (".yaml", ".yml", ".json")


def prepare(tree: Checkout, folder: Path, reading: Reading, cluster: Cluster) -> Render:
    """For a folder that nothing tells us how to render: by what it holds, subfolders included."""
    if (folder / charts.CHART).is_file() and not kustomization_in(folder):
        return charts.prepare(tree, folder, reading, cluster, release="release", namespace="")
    found = list(reading.scan(tree, folder, SUFFIXES))

    async def render() -> list[Source]:
        built = [await kustomize(tree, e) if e.is_dir() else read(tree, e) for e in found]
        return [each for part in built for each in part]

    return render


def read(tree: Checkout, file: Path) -> list[Source]:
    """Like Argo CD, it passes over a file that is no manifest and does not look like one."""
    try:
        with file.open("rb") as stream:
            return list(map(packed, manifests.in_stream(stream, tree.relative(file))))
    except BadManifest:
        content = file.read_bytes()
        if all(word in content for word in (b"apiVersion", b"kind", b"metadata")):
            raise
        return []


async def kustomize(
    tree: Checkout, folder: Path, edits: Sequence[Sequence[str]] = (), more: JSON | None = None
) -> list[Source]:
    """After these `kustomize edit` commands, and with the lists in `more` added to its own."""
    file, home = kustomization_in(folder), tree.new_folder()
    assert file
    original = file.read_bytes()
    try:
        if more:
            own = next(iter(manifests.values_in(file, tree.relative(file))), None)
            joined = {field: [*items(own, field), *added] for field, added in more.items()}
            file.write_bytes(msgspec.json.encode((own if isinstance(own, dict) else {}) | joined))
        for each in edits:
            await programs.confined("kustomize", "edit", *each, home=home, cwd=folder)
        # As Flux builds. `Reading` has checked that no path leaves the repository.
        build = ("build", "--load-restrictor=LoadRestrictionsNone", folder)
        return await programs.render("kustomize", *build, home=home, where=tree.relative(folder))
    finally:
        file.write_bytes(original)
