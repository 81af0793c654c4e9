"""Git repositories in the layouts that Flux's and Argo CD's users keep."""

import os
import shutil
import subprocess

import yaml

from fakes.cluster.binaries import program
from reconciler.commands.plan.gitops import changes
from reconciler.commands.plan.gitops.cluster import Cluster
from reconciler.commands.plan.gitops.names import Name
from reconciler.commands.plan.inputs import packed
from reconciler.kube.errors import Forbidden
from reconciler.kube.manifests import Manifest

URL = "https://git.example.test/team/fleet"
ROOT = "clusters/prod"


def path_with(*programs):
    return os.pathsep.join([*(str(program(each).parent) for each in programs), os.defpath])


def obj(api_version, kind, name, namespace=None, *, metadata=None, **fields):
    own = {"name": name} | ({"namespace": namespace} if namespace else {}) | (metadata or {})
    return {"apiVersion": api_version, "kind": kind, "metadata": own, **fields}


def config_map(name, namespace="default", **data):
    return obj("v1", "ConfigMap", name, namespace, data=data)


def kustomization(name, path, *, source="flux-system", metadata=None, **spec):
    reference = {"kind": "GitRepository", "name": source}
    spec = {"interval": "10m", "path": path, "prune": True, "sourceRef": reference} | spec
    kind = ("kustomize.toolkit.fluxcd.io/v1", "Kustomization")
    return obj(*kind, name, "flux-system", metadata=metadata, spec=spec)


def git_repository(name="flux-system", url="ssh://git@git.example.test/team/fleet.git", **spec):
    spec = {"url": url, "ref": {"branch": "main"}} | spec
    return obj("source.toolkit.fluxcd.io/v1", "GitRepository", name, "flux-system", spec=spec)


def helm_release(name, version="1.0.0", **spec):
    chart = {
        "chart": name,
        "version": version,
        "sourceRef": {"kind": "HelmRepository", "name": "x"},
    }
    spec = {"chart": {"spec": chart}} | spec
    return obj("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, "flux-system", spec=spec)


def application(name, path, *, prune=True, cascade=True, options=(), namespace="default", **source):
    spec = {
        "source": {"repoURL": URL, "targetRevision": "HEAD", "path": path} | source,
        "destination": {"server": "https://kubernetes.default.svc", "namespace": namespace},
        "syncPolicy": {"automated": {"prune": prune}, "syncOptions": list(options)},
    }
    finalizers = {"finalizers": ["resources-finalizer.argocd.argoproj.io"] * cascade}
    return obj(
        "argoproj.io/v1alpha1", "Application", name, "argocd", metadata=finalizers, spec=spec
    )


class _EmptyServer:
    async def get_json(self, _, key):
        if key.name == "forbidden":
            raise Forbidden(f"get {key}", 403, "forbidden")

    async def ask(self, path):
        return {"gitVersion": "v1.34.3", "groups": [], "resources": []}


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.git("init", "--initial-branch=main")
        self.git("remote", "add", "origin", URL)

    def git(self, *arguments):
        who = ("-c", "user.name=test", "-c", "user.email=test@example.test")
        subprocess.run(["git", *who, *arguments], cwd=self.folder, check=True, capture_output=True)

    def write(self, name, *documents):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("---\n".join(d if isinstance(d, str) else yaml.dump(d) for d in documents))
        return path

    def remove(self, name):
        path = self.folder / name
        shutil.rmtree(path) if path.is_dir() else path.unlink()

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=edit")

    def bootstrap(self, **spec):
        """As `flux bootstrap` leaves it."""
        own = kustomization("flux-system", f"./{ROOT}", **spec)
        self.write(f"{ROOT}/flux-system/gotk-sync.yaml", git_repository(), own)
        self.write(f"{ROOT}/flux-system/kustomization.yaml", {"resources": ["gotk-sync.yaml"]})

    async def change(self, *live, path=ROOT):
        """`live` are the Kustomizations and Applications that only the cluster has."""
        sources = [packed(Manifest(each, "", 0)) for each in live]
        cluster = Cluster(_EmptyServer(), {Name.of(each): each for each in sources}, [])
        return await changes.of_repository(cluster, str(self.folder / path), "main")
