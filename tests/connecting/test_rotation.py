"""Credentials that change under a running process."""

import asyncio
import contextlib

import pytest

from reconciler.kube import credentials, errors
from reconciler.settings import Target

pytestmark = [pytest.mark.slow, pytest.mark.min_kube("1.28")]


@pytest.fixture
async def connect(home):
    """Connects, and returns a function that asks the server who we are."""
    async with contextlib.AsyncExitStack() as stack:

        async def connect(**parts):
            transport = await home.transport(Target(home.config(**parts)))
            stack.push_async_callback(transport.close)

            async def who():
                reached = await home.through(transport)
                assert reached.server == "staging"
                return reached.user["username"]

            return who

        yield connect


@pytest.fixture
def a_minute_passes(monkeypatch):
    return lambda: monkeypatch.setattr(credentials, "_REREAD_SECONDS", 0)


async def test_a_plugin_runs_again_after_a_401_and_once_for_many_requests(home, connect):
    far = {"expirationTimestamp": "2999-01-01T00:00:00Z"}
    who = await connect(user=home.plugin({"token": "revoked"} | far))
    home.answer(token=home.staging.token, **far)
    assert await asyncio.gather(*(who() for _ in range(8))) == ["admin"] * 8
    assert len(home.plugin_requests()) == 2


async def test_a_plugins_answer_is_kept_until_it_expires(home, connect, a_minute_passes):
    expired = {"token": home.staging.token, "expirationTimestamp": "2020-01-01T00:00:00Z"}
    who = await connect(user=home.plugin(expired))
    certificate, key = home.pki.issue("carol")
    home.answer(clientCertificateData=certificate.decode(), clientKeyData=key.decode())
    assert await who() == "carol"
    a_minute_passes()
    assert await who() == "carol"
    assert len(home.plugin_requests()) == 2


async def test_a_rotated_certificate_is_used_once_both_of_its_files_are(
    home, connect, a_minute_passes
):
    who = await connect(user=home.certificate("first"))
    assert await who() == "first"
    a_minute_passes()
    for previous, user in (("first", "second"), ("second", "third")):
        certificate, key = home.pki.issue(user)
        home.write("configs/tls.crt", certificate)
        assert await who() == previous
        home.write("configs/tls.key", key)
        assert await who() == user


async def test_a_rotated_ca_is_read_as_soon_as_the_old_one_fails(home, connect):
    authority = home.write("ca.crt", home.prod.ca_file.read_bytes())
    who = await connect(cluster={"certificate-authority": authority})
    with pytest.raises(errors.Unreachable, match="certificate"):
        await who()
    home.write("ca.crt", home.staging.ca_file.read_bytes())
    assert await who() == "admin"


async def test_a_token_that_is_rewritten_in_the_kubeconfig_is_read_after_a_401(home, connect):
    who = await connect(user={"token": "expired"})
    home.config()
    assert await who() == "admin"


async def test_a_plugin_still_renews_once_its_kubeconfig_has_gone(home, connect):
    who = await connect(user=home.plugin({"token": "revoked"}))
    home.answer(token=home.staging.token)
    (home.folder / "configs" / "staging").unlink()
    assert await who() == "admin"


async def test_neither_another_context_nor_another_server_moves_us(home, connect, a_minute_passes):
    who = await connect()
    a_minute_passes()
    ours, theirs = home.document(), home.document("prod")
    both = {key: ours[key] + theirs[key] for key in ("clusters", "users", "contexts")}
    home.config(current_context="prod", **both)
    assert await who() == "admin"
    home.config(cluster=theirs["clusters"][0]["cluster"], user=theirs["users"][0]["user"])
    assert await who() == "admin"
