"""Argo CD's Applications and ApplicationSets."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from reconciler.commands.plan.gitops import charts, folders
from reconciler.commands.plan.gitops.checkout import Checkout
from reconciler.commands.plan.gitops.names import Name, items, mapping, text
from reconciler.commands.plan.gitops.reading import Reading, kustomization_in
from reconciler.commands.plan.gitops.recipes import Render, Revision, in_namespace
from reconciler.commands.plan.inputs import Source
from reconciler.commands.plan.merging.client_side import patched
from reconciler.commands.plan.tools import Applier, Tool
from reconciler.kube.manifests import BadManifest
from reconciler.kube.objects import JSON

_THIS_CLUSTER = ("https://kubernetes.default.svc", "in-cluster")
_FINALIZER = "resources-finalizer.argocd.argoproj.io"
_PINNED = re.compile(r"[0-9a-f]{7,40}|refs/tags/.*|v?\d+\.[\d.*x]+([-+].*)?")
_MOST_ALTERNATIVES = 1000
_OVERRIDES = {
    "namePrefix": ("set", "nameprefix"),
    "nameSuffix": ("set", "namesuffix"),
    "namespace": ("set", "namespace"),
    "images": ("set", "image"),
}
# The options that we pass on, or that do not change the result. Any other is an obstacle.
_OPTIONS = {
    "kustomize": (*_OVERRIDES, "patches", "components", "commonLabels", "commonAnnotations"),
    "directory": ("recurse", "include", "exclude"),
    "helm": (
        *("releaseName", "valueFiles", "values", "valuesObject", "parameters", "skipCrds"),
        *("ignoreMissingValueFiles", "skipTests", "skipSchemaValidation", "passCredentials"),
        "version",
    ),
    "plugin": (),
}


def applier(source: Source, *, going: bool) -> Applier:
    body = source.body
    policy = mapping(body, "spec", "syncPolicy")
    automated = policy.get("automated")
    # Whoever syncs by hand may tick "prune".
    by_hand = not isinstance(automated, dict) or automated.get("enabled") is False
    prunes = by_hand or bool(mapping(automated).get("prune"))
    if going:
        prunes = any(
            str(each).startswith(_FINALIZER) for each in items(body, "metadata", "finalizers")
        )
    options = frozenset(map(str, items(policy, "syncOptions")))
    return Applier(Tool.ARGO, str(Name.of(source)), prunes, going, sync_options=options)


def sources_of(spec: JSON) -> list[JSON]:
    return [mapping(each) for each in items(spec, "sources") or [spec.get("source")]]


async def application(source: Source, revision: Revision, reading: Reading) -> Render | None:
    spec, tree = mapping(source.body, "spec"), revision.tree
    if tree is None:
        revision.folder(None, "", reading)
        return None
    destination = mapping(spec, "destination")
    if (text(destination, "server").rstrip("/") or text(destination, "name")) not in _THIS_CLUSTER:
        reading.obstacles.append("it applies to another cluster")
    if spec.get("sourceHydrator"):
        reading.obstacles.append("it uses sourceHydrator")
        reading.open_ended = True
    namespace, renders = text(destination, "namespace"), []
    here = [each for each in sources_of(spec) if _may_be_here(each, revision, reading)]
    refs = frozenset(f"${text(each, 'ref')}" for each in here)
    for each in sources_of(spec):
        if each not in here:
            _value_files(tree, None, mapping(each, "helm"), refs, reading)
        elif ("path" in each or "ref" not in each) and (
            folder := revision.folder(tree, text(each, "path"), reading)
        ):
            own = _with_overrides(tree, folder, each, source.name, reading)
            if (kind := _kind(folder, own, reading)) == "helm":
                release = text(own, "helm", "releaseName") or source.name
                values, flags = _helm(tree, folder, mapping(own, "helm"), refs, reading)
                how: JSON = {"release": release, "namespace": namespace, "flags": flags}
                renders.append(
                    charts.prepare(tree, folder, reading, revision.cluster, values=values, **how)
                )
            elif kind == "kustomize":
                renders.append(_kustomize(tree, folder, mapping(own, kind), reading))
            else:
                renders.append(_directory(tree, folder, mapping(own, kind), reading))

    async def render() -> list[Source]:
        # Of two sources that have one object, the later wins.
        found = [obj for each in renders for obj in in_namespace(await each(), namespace)]
        return list({Name.of(e) if e.name else e: e for e in found}.values())

    return render


def _may_be_here(source: JSON, revision: Revision, reading: Reading) -> bool:
    """Whether an edit of this repository may reach it. Any doubt is an obstacle."""
    target = text(source, "targetRevision")
    if source.get("chart"):
        reading.obstacles.append(f"its chart {text(source, 'chart')} is in a chart repository")
        return False
    if not revision.origin.may_be(text(source, "repoURL")):
        reading.obstacles.append("its source is another repository")
        return bool(text(source, "path").strip("./") or source.get("ref"))
    if revision.origin.follows(target):
        return True
    reading.obstacles.append(f"it follows the revision {target}")
    return not _PINNED.fullmatch(target)


def _with_overrides(tree: Checkout, folder: Path, source: JSON, app: str, reading: Reading) -> JSON:
    for name in (".argocd-source.yaml", f".argocd-source-{app}.yaml"):
        if (folder / name).is_file() and (path := reading.file(tree, folder, name)):
            for each in reading.documents(tree, path):
                source = patched(source, mapping(each))
    return source


def _kind(folder: Path, source: JSON, reading: Reading) -> str:
    given = [kind for kind in _OPTIONS if isinstance(source.get(kind), dict)]
    for kind in given:
        unknown = [k for k, v in source[kind].items() if v and k not in _OPTIONS[kind]]
        if kind == "plugin" or unknown:
            reading.obstacles.append(f"it uses {'.'.join([kind, *unknown[:1]])}")
            reading.open_ended = True
        elif "$ARGOCD_" in str(source[kind]).replace("${", "$"):
            reading.obstacles.append("it uses Argo CD's build environment")
    if given and given[0] != "plugin":
        return given[0]
    if kustomization_in(folder):
        return "kustomize"
    return "helm" if (folder / charts.CHART).is_file() else "directory"


def _value_files(
    tree: Checkout, folder: Path | None, helm: JSON, refs: frozenset[str], reading: Reading
) -> list[Path]:
    """`folder` is None for a chart from elsewhere, whose values may still be here."""
    found = []
    for given in map(str, items(helm, "valueFiles")):
        first, _, rest = given.partition("/")
        start, path = (tree.root, f"./{rest}") if first in ("", *refs) else (folder, given)
        if (
            start is None
            or (first.startswith("$") and first not in refs)
            or (not first and not folder)
        ):
            reading.obstacles.append("it takes values from another repository")
        elif re.search(r"[*?\[$]", path):
            reading.obstacles.append("it names values by a pattern")
            reading.open_ended = True
        elif (located := reading.locate(tree, start, path)) and (
            located.exists() or not helm.get("ignoreMissingValueFiles")
        ):
            found.append(reading.file(tree, start, path))
    return list(filter(None, found))


def _helm(
    tree: Checkout, folder: Path, helm: JSON, refs: frozenset[str], reading: Reading
) -> tuple[list[charts.Values], list[str]]:
    files = _value_files(tree, folder, helm, refs, reading) if folder.is_dir() else []
    flags = ["--include-crds"] * (not helm.get("skipCrds")) + ["--skip-tests"]
    for each in items(helm, "parameters"):
        value = text(each, "value")
        if not (value.startswith("{") and value.endswith("}")):  # That is a list.
            value = re.sub(r"(?<!\\),", r"\\,", value)
        flag = "--set-string" if mapping(each).get("forceString") else "--set"
        flags.append(f"{flag}={text(each, 'name')}={value}")
    return [*files, mapping(helm, "valuesObject") or text(helm, "values")], flags


def _kustomize(tree: Checkout, folder: Path, options: JSON, reading: Reading) -> Render:
    more = {k: items(options, k) for k in ("patches", "components") if items(options, k)}
    edits = [
        (*command, "--", *map(str, items(options, field) or [options[field]]))
        for field, command in _OVERRIDES.items()
        if options.get(field)
    ]
    for field, what in (("commonLabels", "label"), ("commonAnnotations", "annotation")):
        if pairs := [f"{key}:{value}" for key, value in mapping(options, field).items()]:
            edits.append(("add", what, "--", *pairs))
    if exists := folder.is_dir():
        reading.fields(tree, folder, {"resources": ["."], **more})

    async def render() -> list[Source]:
        return await folders.kustomize(tree, folder, edits, more) if exists else []

    return render


def _directory(tree: Checkout, folder: Path, options: JSON, reading: Reading) -> Render:
    include, exclude = text(options, "include") or "*", text(options, "exclude")
    found = []
    for name, path in reading.listed(tree, folder, recurse=bool(options.get("recurse"))):
        if not _matches(name, include) or (exclude and _matches(name, exclude)):
            continue
        if name.endswith(".jsonnet"):
            reading.obstacles.append("it uses Jsonnet")
            reading.open_ended = True
        elif name.endswith(folders.SUFFIXES):
            found.append(reading.file(tree, path.parent, f"./{path.name}"))

    async def render() -> list[Source]:
        files = (e for e in found if e and b"+argocd:skip-file-rendering" not in e.read_bytes())
        return [each for file in files for each in folders.read(tree, file)]

    return render


def _matches(name: str, pattern: str) -> bool:
    """As Argo CD's globs do: `*` crosses folders, and `{a,b}` is either."""
    patterns, tried = [pattern], 0
    while patterns and (tried := tried + 1) < _MOST_ALTERNATIVES:
        if either := re.search(r"\{([^{}]*)\}", last := patterns.pop()):
            patterns += (
                last[: either.start()] + e + last[either.end() :] for e in either[1].split(",")
            )
        elif fnmatchcase(name, last):
            return True
    if patterns:
        raise BadManifest(f"a glob has more than {_MOST_ALTERNATIVES} alternatives")
    return False


async def application_set(source: Source, revision: Revision, reading: Reading) -> Render | None:
    """Never rendered. Its Applications are followed as the cluster has them."""
    reading.obstacles.append("only Argo CD can run its generators")
    if (tree := revision.tree) is None:
        return None
    reading.open_ended = not revision.cluster.appliers_under(Name.of(source))
    files = [tree.relative(each) for each in tree.files()]
    above = sorted({str(folder) for each in files for folder in Path(each).parents})
    for git in _git_generators(mapping(source.body, "spec").get("generators")):
        for pattern in (text(each, "path") for each in items(git, "directories")):
            alike = (
                each for each in above if each.count("/") == pattern.count("/") or "**" in pattern
            )
            reading.add(
                [ascii(each) for each in alike if _matches(each, pattern) or "{{" in pattern]
            )
        for pattern in (text(each, "path") for each in items(git, "files")):
            loose = re.sub(r"\{\{.*?\}\}|\*\*/", "*", pattern)
            for each in (each for each in files if _matches(each, loose)):
                reading.file(tree, tree.root, f"./{each}")
    return None


def _git_generators(value: Any) -> Iterator[Mapping[str, Any]]:
    """At any depth, since a matrix or a merge holds others."""
    if git := mapping(value, "git"):
        yield git
    for inner in value.values() if isinstance(value, dict) else items(value):
        yield from _git_generators(inner)
