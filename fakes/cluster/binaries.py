"""The real Kubernetes programs, fetched from conda-forge on first use and cached per user.

    program("kube-apiserver")            # The version in KUBE_VERSION, else 1.34.3.
    program("kube-scheduler", "1.22.4")
    program("helm")                      # Not among PROGRAMS: only its own tests fetch it.

`python -m fakes.cluster.binaries [VERSION...]` fetches ahead of time. When KUBEBUILDER_ASSETS
names a folder, the programs in it are used instead, and only those it lacks are fetched.
"""

import fcntl
import os
import shutil
import sys
from pathlib import Path

from fakes.cluster.processes import run_attached

DEFAULT_VERSION = "1.34.3"
NEWEST_PYTHON = "3.15.1"
HELM_VERSIONS = ("4.2.0", "3.19.0")
# Each is its own package, and is fetched only by the tests that use it.
TOOLS = {"flux": "2.8.8", "kustomize": "5.8.1", "actionlint": "1.7.12"}
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")

# A process of its own, because the download's threads do not stop for Ctrl-C, and because the
# caller may be inside an event loop.
_FETCH = """
import asyncio, os, sys, rattler

async def fetch(spec, prefix, cache):
    host = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=host)
    await rattler.install(records, prefix, cache_dir=cache, show_progress=True)

try:
    asyncio.run(fetch(*sys.argv[1:]))
except Exception as error:
    sys.exit(str(error).strip())
os._exit(0)  # Its threads can crash an interpreter that is shutting down.
"""


def kube_version() -> str:
    return os.environ.get("KUBE_VERSION", "").removeprefix("v") or DEFAULT_VERSION


def program(name: str, version: str | None = None) -> Path:
    """Of helm, python, or one of PROGRAMS or TOOLS. `version` is for helm and the servers."""
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        if not Path(assets).is_dir():
            raise NotADirectoryError(f"KUBEBUILDER_ASSETS names {assets}, which is not a folder")
        if (supplied := Path(assets, name)).exists():
            return supplied.absolute()
    match name:
        case "etcd":
            prefix = package("etcd", "3.4.16")
        case "kubectl":
            prefix = package("kubernetes-client", DEFAULT_VERSION)
        case "python":
            prefix = package("python", NEWEST_PYTHON)
        case "helm":
            prefix = package("kubernetes-helm", version or HELM_VERSIONS[0])
        case _ if name in TOOLS:
            prefix = package(name, TOOLS[name])
        case _:
            prefix = package("kubernetes-server", version or kube_version())
    return prefix / "bin" / name


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reconciler"


def package(name: str, version: str) -> Path:
    """The prefix in which a conda-forge package is installed."""
    cache = cache_folder()
    prefix = cache / f"{name}-{version}"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if complete.exists():
            return prefix
        downloads = cache / "downloads"
        for interrupted in (prefix, downloads):
            shutil.rmtree(interrupted, ignore_errors=True)
        print(f"Fetching {name} {version} from conda-forge into {cache}", file=sys.stderr)
        if run_attached([sys.executable, "-c", _FETCH, f"{name}=={version}", prefix, downloads]):
            raise RuntimeError(
                f"could not fetch {name} {version} from conda-forge; check the network and "
                "KUBE_VERSION, or put the programs in a folder named by KUBEBUILDER_ASSETS"
            )
        complete.touch()
        shutil.rmtree(downloads)
    return prefix


def main(versions: list[str]) -> None:
    try:
        for version in versions or [kube_version()]:
            for name in PROGRAMS:
                print(program(name, version))
    except (RuntimeError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main(sys.argv[1:])
