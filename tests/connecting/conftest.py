import pytest

from fakes.cluster.control_plane import ControlPlane
from tests.connecting.home import Home, Pki


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    return Pki(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="module")
def staging(pki):
    """A second cluster, which also takes client certificates. `plane` plays production."""
    with ControlPlane(controllers=False, apiserver_flags=pki.apiserver_flags) as staging:
        yield staging


@pytest.fixture
def home(tmp_path, staging, plane, pki):
    return Home(tmp_path, staging, plane, pki)
