from collections.abc import Collection

import attrs

from reconciler.loop.steps import Create


@attrs.frozen(kw_only=True, eq=False)
class CreateCanary(Create):
    """Create the one claim that tries a class, unless another of its pools has just done so."""

    class_name: str
    known: Collection[str]
    """The uids of the class's claims that the decision saw."""
