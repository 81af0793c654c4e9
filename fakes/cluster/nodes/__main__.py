"""`python -m fakes.cluster.nodes [PYTEST ARGUMENTS]` runs tests/nodes/ inside the namespaces.

A machine that cannot run them is told what it lacks, and the run fails: nothing is ever skipped.
"""

import os
import sys
from pathlib import Path

from fakes.cluster import binaries
from fakes.cluster.nodes import namespaces, supplies

_PASSED_ON = ("TERM", "COLUMNS")


def main(arguments: list[str]) -> int:
    if lacking := supplies.missing() + namespaces.missing():
        sys.exit("\n  ".join(["Real nodes cannot run on this machine. It lacks:", *lacking]))
    os.umask(0o022)  # What we fetch is read under another id.
    for name in ("KUBE_VERSION", "KUBEBUILDER_ASSETS"):
        os.environ.pop(name, None)  # The control plane is of the kubelet's version.
    for name in binaries.PROGRAMS:
        binaries.program(name)
    for version in binaries.HELM_VERSIONS:
        binaries.program("helm", version)

    cache = binaries.cache_folder()
    env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    env |= {
        "PATH": supplies.search_path(),
        "XDG_CACHE_HOME": str(cache.parent),
        supplies.ARCHIVES: os.pathsep.join(map(str, supplies.archives())),
    }
    reading = [supplies.ROOT, cache, Path(sys.prefix), Path(sys.base_prefix)]
    if upstream := os.environ.get("UPSTREAM_CRDS"):
        reading.append(Path(upstream).resolve())
        env["UPSTREAM_CRDS"] = str(reading[-1])
    os.chdir(supplies.ROOT)
    # With no path among the arguments, pytest takes `testpaths`.
    pytest = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-otestpaths=tests/nodes"]
    return namespaces.run([*pytest, *arguments], reading=reading, env=env)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except (RuntimeError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
