"""Scratch copies of a repository's revisions. The renderers see nothing else."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import attrs

from reconciler.commands.plan.gitops import programs
from reconciler.commands.plan.gitops.programs import Failed
from reconciler.kube.errors import Failure

# What Flux leaves out of a source that has no ignore rules of its own.
_FLUX_IGNORES = (
    *("*.jpg", "*.jpeg", "*.gif", "*.png", "*.wmv", "*.flv", "*.tar.gz", "*.zip"),
    *(".github/", ".circleci/", ".travis.yml", ".gitlab-ci.yml", "appveyor.yml", ".drone.yml"),
    *("cloudbuild.yaml", "codeship-services.yml", "codeship-steps.yml"),
    *(".goreleaser.yml", ".sops.yaml", ".flux.yaml"),
)
SOURCE_IGNORE = ".sourceignore"


async def _git(folder: Path, *arguments: str | Path, **env: str) -> str:
    try:
        return os.fsdecode(await programs.run("git", *arguments, cwd=folder, env=os.environ | env))
    except Failed as error:
        raise Failure(f"{error}: {error.words}") from None


@attrs.define
class Checkout:
    root: Path
    scratch: Path
    """For whatever else the renderers need. It is outside `root`."""
    submodules: Mapping[str, str]
    """The commit of each, by path. Their files are not here."""
    _artifacts: dict[str, "Checkout"] = attrs.field(factory=dict, init=False)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def relative(self, path: Path) -> str:
        return str(path.relative_to(self.root))

    def files(self) -> Iterator[Path]:
        """Links too, without following them."""
        for folder, folders, names in os.walk(self.root):
            links = (each for each in folders if Path(folder, each).is_symlink())
            yield from (Path(folder, each) for each in (*names, *links))

    def digests(self) -> dict[str, str]:
        return {self.relative(each): digest(each) for each in self.files()} | dict(self.submodules)

    async def as_flux_source(self, ignore: str) -> "Checkout":
        """What Flux packs of it: no links, and nothing that `.sourceignore` or `ignore` names."""
        if ignore not in self._artifacts:
            rules = [each for each in ignore.splitlines() if each.strip() and each[0] != "#"]
            has_rules = rules or any(each.name == SOURCE_IGNORE for each in self.files())
            empty, copy = self.new_folder(), self.new_folder()
            await _git(empty, "init", "--quiet", "--bare", GIT_DIR=str(empty))
            kept = await _git(
                self.root,
                *("ls-files", "-z", "--others", f"--exclude-per-directory={SOURCE_IGNORE}"),
                *(f"--exclude={each}" for each in (rules if has_rules else _FLUX_IGNORES)),
                GIT_DIR=str(empty),
                GIT_WORK_TREE=str(self.root),
            )
            names = (e for e in kept.split("\0") if not (self.root / e).is_symlink())
            _copy(self.root, names, copy)
            self._artifacts[ignore] = Checkout(copy, self.scratch, self.submodules)
        return self._artifacts[ignore]


def digest(path: Path) -> str:
    if path.is_symlink():
        return str(path.readlink())
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _copy(source: Path, names: Iterable[str], target: Path) -> None:
    for name in names:
        # Git still lists a tracked file whose folder has become a link.
        linked = (source / name).parent.resolve() != (source / name).parent
        if name and not linked and ((source / name).is_symlink() or (source / name).is_file()):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, target / name, follow_symlinks=False)


def _sealed(root: Path, scratch: Path, index: str) -> Checkout:
    """With each link that does not end inside it made to end nowhere."""
    entries = (re.fullmatch(r"160000 (\w+) \d\t(.*)", e, re.DOTALL) for e in index.split("\0"))
    checkout = Checkout(root, scratch, {each[2]: each[1] for each in entries if each})

    def stays_inside(link: Path) -> bool:
        try:
            return Path(os.path.realpath(link, strict=True)).is_relative_to(root)
        except OSError:
            return False

    for link in [each for each in checkout.files() if each.is_symlink() and not stays_inside(each)]:
        link.unlink()
        link.symlink_to(Path(link.name, "leaves-the-repository"))
    return checkout


def _project(url: str) -> str:
    """`team/fleet`, whichever protocol, host or mirror the URL has."""
    path = re.sub(r"^([a-z+]+://[^/]*|[^/:]+:)", "", url.strip().lower())
    return path.strip("/").removesuffix(".git")


@attrs.frozen
class Origin:
    """Tells whether a source in a manifest is this repository, at the branch that is merged to."""

    urls: frozenset[str]
    branches: frozenset[str]

    def may_be(self, url: str) -> bool:
        return not (url and self.urls) or _project(url) in map(_project, self.urls)

    def follows(self, revision: str) -> bool:
        return revision.removeprefix("refs/heads/") in ("", "HEAD", *self.branches)


@attrs.frozen
class Clone:
    """The user's own clone, which is only read."""

    root: Path
    scratch: Path

    @classmethod
    async def around(cls, path: Path, scratch: Path) -> "Clone":
        existing = next(each for each in (path, *path.parents) if each.is_dir())
        top = await _git(existing, "rev-parse", "--show-toplevel")
        return cls(Path(top.removesuffix("\n")), scratch)

    async def commit(self, ref: str) -> str:
        try:
            found = await _git(
                self.root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"
            )
        except Failure:
            raise Failure(f"--base-ref {ref}: this clone has no such commit; fetch it") from None
        return found.strip()

    async def lacks(self, commit: str) -> bool:
        """Whether the working tree is behind it."""
        return bool(await _git(self.root, "rev-list", "-1", commit, "^HEAD"))

    async def origin(self, ref: str, commit: str) -> Origin:
        remotes = await _git(self.root, "remote", "-v")
        named = await _git(
            self.root, "rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", ref
        )
        if not named.startswith(("refs/heads/", "refs/remotes/")):
            named = await _git(
                self.root, "for-each-ref", "--format=%(refname)", "--contains", commit
            )
        return Origin(
            frozenset(re.findall(r"\t(\S+)", remotes)),
            frozenset(re.findall(r"^refs/(?:heads|remotes/[^/]+)/(.+)", named, re.MULTILINE)),
        )

    async def at(self, commit: str) -> Checkout:
        # Not `git archive`, which leaves out what has the attribute `export-ignore`.
        root = self.scratch / "base"
        env = {"GIT_INDEX_FILE": str(self.scratch / "index"), "GIT_LFS_SKIP_SMUDGE": "1"}
        root.mkdir()
        await _git(self.root, "read-tree", commit, **env)
        await _git(self.root, "checkout-index", "--all", f"--prefix={root}/", **env)
        return _sealed(root, self.scratch, await _git(self.root, "ls-files", "-zs", **env))

    async def working_tree(self) -> Checkout:
        """With what is not committed yet, and without what git ignores."""
        root = self.scratch / "new"
        root.mkdir()
        names = await _git(self.root, "ls-files", "-zco", "--exclude-standard")
        _copy(self.root, set(names.split("\0")), root)
        return _sealed(root, self.scratch, await _git(self.root, "ls-files", "-zs"))
