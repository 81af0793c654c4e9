"""Renders a chart that the repository holds, with `helm template`."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec

from reconciler.commands.plan.gitops import programs
from reconciler.commands.plan.gitops.checkout import Checkout
from reconciler.commands.plan.gitops.cluster import Cluster
from reconciler.commands.plan.gitops.names import items, text
from reconciler.commands.plan.gitops.reading import Reading
from reconciler.commands.plan.gitops.recipes import Render, in_namespace
from reconciler.commands.plan.inputs import Source
from reconciler.kube.objects import JSON

CHART = "Chart.yaml"

Values = Path | str | JSON
"""A file of the repository, YAML text, or the values themselves."""


def prepare(
    tree: Checkout,
    folder: Path,
    reading: Reading,
    cluster: Cluster,
    *,
    release: str,
    namespace: str,
    values: Sequence[Values] = (),
    flags: Sequence[str] = (),
) -> Render:
    files = _with_dependencies(tree, folder, reading, frozenset())

    async def render() -> list[Source]:
        if not files:
            return []
        work = tree.new_folder()
        for name, path in files.items():
            (work / "chart" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, work / "chart" / name)
        given = [work / f"values-{place}.yaml" for place in range(len(values))]
        for path, each in zip(given, values, strict=True):
            path.write_bytes(_content(each))
        rendered = await programs.render(
            "helm",
            "template",
            "--skip-schema-validation",  # A schema can make Helm read any file or URL.
            f"--namespace={namespace or 'default'}",
            *await cluster.capabilities(),
            *(f"--values={each}" for each in given),
            *flags,
            *("--", release, work / "chart"),
            home=work,
            where=tree.relative(folder),
        )
        return in_namespace(rendered, namespace)

    return render


def _content(values: Values) -> bytes:
    if isinstance(values, Path):
        return values.read_bytes()
    return values.encode() if isinstance(values, str) else msgspec.json.encode(values)


def _with_dependencies(
    tree: Checkout, folder: Path, reading: Reading, above: frozenset[Path]
) -> dict[Path, Path]:
    """The chart's files, with each `file://` dependency placed in its `charts` folder."""
    files = reading.everything(tree, folder)
    lists = (files[each] for each in map(Path, (CHART, "requirements.yaml")) if each in files)
    described = [each for path in lists for each in reading.documents(tree, path)]
    vendored = {name.parts[1] for name in files if name.parent.parts[:1] == ("charts",)}
    for place, needed in enumerate(d for each in described for d in items(each, "dependencies")):
        name, repository = text(needed, "name"), text(needed, "repository")
        if any(e == name or (e.startswith(f"{name}-") and e.endswith(".tgz")) for e in vendored):
            continue
        if not repository.startswith("file://"):
            reading.obstacles.append(f"its chart needs {name} from a chart repository")
        elif path := reading.locate(tree, folder, repository.removeprefix("file://")):
            if path in above | {folder}:
                reading.faults.append(f"{tree.relative(path)}: the chart depends on itself")
                continue
            inner = _with_dependencies(tree, path, reading, above | {folder})
            files |= {Path("charts", f"local-{place}", k): v for k, v in inner.items()}
    return files
