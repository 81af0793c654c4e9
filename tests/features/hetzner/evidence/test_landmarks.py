"""A server is gone only if the token that misses it is shown to be of our project."""

import asyncio

import pytest

from fakes.hetzner import Fault
from fakes.waiting import eventually
from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.evidence import landmarks
from reconciler.features.hetzner.evidence.answers import Basis, Evidence
from reconciler.features.hetzner.evidence.landmarks import ProjectUnconfirmed
from reconciler.features.hetzner.evidence.lookups import Lookups
from reconciler.features.hetzner.kinds import keys
from tests.features.hetzner.builders import claim, node_class
from tests.features.hetzner.cloud.test_client import rig as rig
from tests.features.hetzner.standalone.nodeclaim.test_decisions import SETTINGS


@pytest.fixture(autouse=True)
async def cluster(rig):
    project = rig.fake.project
    rig.fake.add_project("other")
    rig.classes = [node_class(networkID=project.add_network())]
    rig.image = project.add_image("talos")
    rig.claims = [
        claim(name, status={"providerID": f"hcloud://{server.id}", "imageID": str(rig.image.id)})
        for name in "ab"
        for server in [project.add_server(name, rig.image.id, labels={keys.CLUSTER: "prod"})]
    ]
    rig.evidence = Evidence(rig.cloud, Lookups(300, lambda: Basis.of([], rig.claims)), SETTINGS)


async def collected(rig, subject):
    return await rig.evidence.is_gone(subject, landmarks.of(subject, rig.classes, rig.claims))


async def terminated(rig, subject):
    known = landmarks.of(subject, rig.classes, rig.claims)
    servers, _ = await rig.evidence.servers_of(subject, known, fresh=True)
    return servers if isinstance(servers, CloudError) else not servers


either = pytest.mark.parametrize("is_gone", [collected, terminated])


@either
@pytest.mark.parametrize(
    ("left", "proved"),
    [
        ("class network", True),
        ("class sibling", True),
        ("class snapshot", False),
        ("sibling", True),
        ("snapshot", True),
        ("system-image", False),
    ],
)
async def test_what_proves_the_project(rig, is_gone, left, proved):
    project, (subject, sibling) = rig.fake.project, rig.claims
    del project.servers[subject.server_id]
    if "class" not in left:
        rig.classes = []
    if "network" not in left:
        project.networks.clear()
    if "sibling" not in left:
        del project.servers[sibling.server_id]
    if "snapshot" not in left:
        rig.image.type = "system"
    answer = await is_gone(rig, subject)
    assert answer is True if proved else isinstance(answer, ProjectUnconfirmed)


@either
@pytest.mark.parametrize("first", ["other", "token-of-the-fake"])
async def test_a_token_that_is_rotated_between_two_requests_proves_nothing(rig, is_gone, first):
    (second,) = {"other", rig.fake.token} - {first}
    rig.token, held = first, rig.fake.inject(Fault("GET", hold=True, times=1))
    answer = asyncio.create_task(is_gone(rig, rig.claims[0]))
    await eventually(held.hit.is_set)
    rig.token = second
    held.lift()
    assert await answer is not True


async def test_only_the_token_that_deleted_a_server_needs_no_other_proof(rig):
    subject, rig.token = rig.claims[0], "other"
    await rig.cloud.delete_server(subject.server_id)
    assert isinstance(await terminated(rig, subject), ProjectUnconfirmed)
    rig.token, before = rig.fake.token, len(rig.fake.requests)
    await rig.cloud.delete_server(subject.server_id)
    assert await terminated(rig, subject) is True
    assert len(rig.fake.requests) - before == 2


async def test_a_wrong_token_costs_no_request_for_each_claim(rig):
    rig.token = "other"
    for subject in rig.claims:
        assert isinstance(await collected(rig, subject), ProjectUnconfirmed)
    assert len(rig.fake.requests) == 2


async def test_a_claim_with_no_server_on_record_needs_proof_while_there_can_be_one(rig):
    rig.token, subject = "other", claim("new", conditions=[], status={"imageID": ""})
    assert isinstance(await terminated(rig, subject), ProjectUnconfirmed)
    rig.classes, rig.claims = [], [subject]
    assert await terminated(rig, subject) is True


async def test_an_empty_catalogue_is_a_failed_lookup_and_is_asked_for_again(rig):
    evidence = Evidence(rig.cloud, Lookups(0.01, lambda: Basis({}, {})), SETTINGS)
    types, rig.fake.project.server_types = rig.fake.project.server_types, {}
    assert "empty" in str(await evidence.catalogue())
    rig.fake.project.server_types = types

    async def is_back():
        return isinstance(await evidence.catalogue(), list)

    await eventually(is_back)
