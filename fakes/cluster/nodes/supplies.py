"""The programs and images of a real node, fetched or built on first use and cached per user.

No image registry is needed. Here the Dockerfile's `BASE` is Debian 12 with its Python 3.11, put
together by mmdebstrap, and busybox is the pause image and every workload.
"""

import hashlib
import os
import ssl
import sys
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from fakes.cluster.binaries import DEFAULT_VERSION, cache_folder, package
from fakes.cluster.nodes import namespaces
from fakes.cluster.processes import Command

ROOT = Path(__file__).resolve().parents[3]
IMAGE = "localhost/reconciler:test"
BUSYBOX = "localhost/busybox:test"
ARCHIVES = "RECONCILER_TEST_IMAGES"
"""The variable that names the `archives` inside the namespaces, where nothing can be built."""

_CONDA = {
    "kubelet": ("kubernetes-node", DEFAULT_VERSION),
    "runc": ("runc", "1.4.1"),
    "buildah": ("buildah", "1.43.0"),
    "otel-tui": ("otel-tui", "0.7.1"),
}
_DEBIAN_PACKAGES = "busybox-static,containerd,containernetworking-plugins,netavark"
_DEBIAN_PROGRAMS = (
    "bin/busybox",
    "usr/bin/containerd",
    "usr/bin/containerd-shim-runc-v2",
    "usr/bin/ctr",
    "usr/lib/cni/host-local",
    "usr/lib/cni/loopback",
    "usr/lib/cni/ptp",
    "usr/lib/podman/netavark",
)
# What the default base has and the image needs.
_BASE_PACKAGES = "python3,python3-venv,python-is-python3,ca-certificates,libstdc++6"
_BUILD_CONTEXT = ("Dockerfile", "README.md", "pyproject.toml", "requirements", "reconciler")
_BUILD_SCRIPT = Path(__file__).with_name("build.sh")
_KEPT_IMAGES = 2


def missing() -> list[str]:
    return namespaces.missing_programs(
        {"mmdebstrap": "mmdebstrap", "nft": "nftables", "tmux": "tmux"}
    )


def search_path() -> str:
    """A PATH with the programs of a node, its network plugins, buildah and otel-tui."""
    folders = [debian_programs(), *(package(*spec) / "bin" for spec in _CONDA.values())]
    return os.pathsep.join([*map(str, folders), namespaces.PATH])


def archives() -> list[Path]:
    """BUSYBOX, and IMAGE as the Dockerfile builds it from this checkout."""
    busybox, image = _folder() / "busybox.tar", _folder() / f"image-{_source_digest()}.tar"
    if not busybox.exists():
        _build(busybox, "busybox", BUSYBOX)
    if not image.exists():
        base = _bootstrap("base.tar", "essential", _BASE_PACKAGES)
        _build(image, "reconciler", IMAGE, ROOT, base)
        for old in sorted(_folder().glob("image-*.tar"), key=os.path.getmtime)[:-_KEPT_IMAGES]:
            old.unlink()
    return [busybox, image]


def debian_programs() -> Path:
    folder = _folder() / "bin"
    if not all((folder / Path(each).name).exists() for each in _DEBIAN_PROGRAMS):
        fetched = _bootstrap("programs.tar", "extract", _DEBIAN_PACKAGES)
        with tarfile.open(fetched) as tar, tempfile.TemporaryDirectory(dir=_folder()) as unpacked:
            folder.mkdir(exist_ok=True)
            for each in _DEBIAN_PROGRAMS:
                tar.extract(f"./{each}", unpacked, filter="data")
                Path(unpacked, each).rename(folder / Path(each).name)
        fetched.unlink()
    return folder


def _folder() -> Path:
    folder = cache_folder() / "nodes"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _source_digest() -> str:
    digest = hashlib.sha256(_BUILD_SCRIPT.read_bytes())
    for top in map(ROOT.joinpath, _BUILD_CONTEXT):
        for file in sorted([top, *top.rglob("*")]):
            if file.is_file() and "__pycache__" not in file.parts:
                digest.update(f"{file.relative_to(ROOT)}\0".encode() + file.read_bytes())
    return digest.hexdigest()[:16]


def _bootstrap(name: str, variant: str, packages: str) -> Path:
    if not (target := _folder() / name).exists():
        options = [f"--variant={variant}", f"--include={packages}", "--mode=unshare", "--quiet"]
        _make(target, ["mmdebstrap", *options, "bookworm", "-"])
    return target


def _build(target: Path, *arguments: str | Path) -> None:
    certificates = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
    env = {
        "PATH": search_path(),
        "PROGRAMS": str(debian_programs()),
        "CERTIFICATES": certificates or "/etc/ssl/certs/ca-certificates.crt",
        "INDEX_URL": os.environ.get("PIP_INDEX_URL", ""),
    }
    _make(target, ["sh", _BUILD_SCRIPT, *arguments], [ROOT, cache_folder()], env)


def _make(
    target: Path,
    command: Command,
    reading: Sequence[Path] = (),
    env: Mapping[str, str] | None = None,
) -> None:
    """The command's output becomes the file, whole or not at all."""
    print(f"Making {target}", file=sys.stderr)
    proxies = {k: v for k, v in os.environ.items() if k.lower().endswith("_proxy")}
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        with (partial := Path(folder, target.name)).open("wb") as output:
            code = namespaces.run(
                command, reading=reading, env={**proxies, **(env or {})}, online=True, stdout=output
            )
        if code:
            raise RuntimeError(f"could not make {target.name}: {command[0]} exited with {code}")
        partial.rename(target)
