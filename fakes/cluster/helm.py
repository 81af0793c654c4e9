"""The real helm, on the chart in manifests/chart/.

helm("install", "ours", CHART, values={...}, kubeconfig=plane.kubeconfig())
objects = render({...})                    # `helm template`, hooks included.
"""

import json
import os
import subprocess
from pathlib import Path

import yaml

from fakes.cluster.binaries import DEFAULT_VERSION, program
from fakes.cluster.install import MANIFESTS, NAMESPACE
from fakes.cluster.kube import Object
from fakes.cluster.processes import process_group, scratch

CHART = MANIFESTS / "chart"


class HelmError(RuntimeError):
    pass


def helm(
    *arguments: str | Path,
    values: Object | None = None,
    kubeconfig: str | Path = os.devnull,
    version: str | None = None,
) -> str:
    done = subprocess.run(
        [program("helm", version), *arguments, *([] if values is None else ["--values=-"])],
        input=json.dumps(values),
        capture_output=True,
        text=True,
        env={"KUBECONFIG": str(kubeconfig), "HOME": str(scratch("helm"))},
        process_group=process_group(),
    )
    if done.returncode:
        raise HelmError(f"helm exited with {done.returncode}: {done.stderr}")
    return done.stdout


def render(
    values: Object,
    *,
    release: str = "reconciler",
    namespace: str = NAMESPACE,
    kube_version: str = DEFAULT_VERSION,
    chart: Path = CHART,
) -> list[Object]:
    flags = (f"--namespace={namespace}", f"--kube-version={kube_version}")
    text = helm("template", release, chart, *flags, values=values)
    return [document for document in yaml.safe_load_all(text) if document]
