"""Digests of user data, by which a node is found to run older data than its class has.

A class's digest is in the message of its `UserDataReady`, since upstream's CRD drops a status
field of our own. Whoever can read it can test guesses, so it is salted and slow to compute.
"""

import asyncio
import hashlib
import re
from collections.abc import Iterable
from functools import lru_cache

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import Claim, NodeClass
from reconciler.kube import conditions

CONDITION = "UserDataReady"
MESSAGE = "its digest is "
# The salt and the hash. Together they fit into the value of a Hetzner label.
_FORM = re.compile(r"[0-9a-f]{16}\.[0-9a-f]{32}")


def valid(text: str | None) -> str | None:
    return text if text and _FORM.fullmatch(text) else None


def of_claim(claim: Claim) -> str | None:
    return valid(claim.annotations.get(keys.USER_DATA))


def of_class(node_class: NodeClass) -> str | None:
    """None unless the user data of the current spec was readable at the last attempt."""
    stored = conditions.find(node_class.status.conditions, CONDITION) or {}
    if stored.get("observedGeneration") != node_class.metadata.generation:
        return None
    return valid(stored.get("message", "").removeprefix(MESSAGE))


def is_opted_in(node_class: NodeClass) -> bool:
    return node_class.annotations.get(keys.ROLL_ON_USER_DATA) == "true"


def is_stale(claim: Claim, node_class: NodeClass) -> bool | None:
    """None if the two cannot be compared."""
    own, wanted = of_claim(claim), of_class(node_class)
    return own != wanted if own and wanted and _salt_in(own) == _salt_in(wanted) else None


def salt(node_class: NodeClass, claims: Iterable[Claim]) -> str:
    """That of the class's claims, so a class that is made anew can still be compared with them."""
    in_use = (_salt_in(digest) for digest in map(of_claim, claims) if digest)
    return min(in_use, default=hashlib.sha256(node_class.uid.encode()).hexdigest()[:16])


def unknown(like: str) -> str:
    """The digest for user data that we did not see. It differs from every other with that salt."""
    return f"{_salt_in(like)}.{'f' * 32}"


def fingerprint(text: str) -> str:
    """As `ClassSpec.user_data_digest`. It is quick to guess from, so it never leaves memory."""
    return hashlib.sha256(text.encode()).hexdigest() if text else ""


class Digester:
    def __init__(self) -> None:
        self._one_at_a_time = asyncio.Lock()  # Each takes 16 MiB.

    async def digest(self, fingerprint: str, salt: str) -> str:
        if not fingerprint:
            return f"{salt}.{'0' * 32}"  # There is no user data, and so nothing to guess.
        async with self._one_at_a_time:
            return await asyncio.to_thread(_stretched, fingerprint, salt)


@lru_cache(maxsize=256)
def _stretched(fingerprint: str, salt: str) -> str:
    # These are the parameters that OWASP gives for storing passwords with 16 MiB.
    key = hashlib.scrypt(fingerprint.encode(), salt=salt.encode(), n=2**14, r=8, p=5, dklen=16)
    return f"{salt}.{key.hex()}"


def _salt_in(digest: str) -> str:
    return digest.partition(".")[0]
