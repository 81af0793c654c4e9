import pytest

from tests.commands.gitops.repositories import Repository, path_with


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", path_with("flux", "kustomize", "helm"))
    return Repository(tmp_path / "repository")
