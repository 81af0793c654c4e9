"""The ordered rules that give a node its class by its labels, from their ConfigMap."""

from functools import cached_property, lru_cache

import attrs
import msgspec

from reconciler.features.snapshot_cpu.views import CLASS, VALID_CLASS
from reconciler.kube import documents
from reconciler.kube.objects import View, only
from reconciler.kube.selectors import Selector, is_label_value
from reconciler.kube.views import ConfigMap
from reconciler.words import clipped

KEY = "rules"
# Each rule is matched against each node.
_MOST_RULES = 100
_MOST_CHARACTERS = 2**16


class _Written(View, frozen=True, forbid_unknown_fields=True):
    selector: str
    cpu_class: str = msgspec.field(name="class")


@attrs.frozen
class Rules:
    valid: tuple[tuple[Selector, str], ...] = ()
    """Each selector with its class, up to the first mistake."""
    mistake: str = ""
    """What is wrong after those. It might have matched any node, so no later rule is used."""

    def first_match(self, labels: dict[str, str]) -> str | None:
        labels = only(labels, self._keys)  # Node Feature Discovery sets a hundred.
        return next((value for selector, value in self.valid if selector.matches(labels)), None)

    @cached_property
    def _keys(self) -> set[str]:
        return {term.key for selector, _ in self.valid for term in selector.requirements}


def of(config_map: ConfigMap | None) -> Rules:
    if config_map is None or not config_map.data:
        return Rules()
    if KEY not in config_map.data:
        return Rules(mistake=f"expected the key `{KEY}`")
    return _parse(config_map.data[KEY])


@lru_cache(maxsize=2)
def _parse(text: str) -> Rules:
    try:
        entries = _entries(text)
    except documents.BadDocument as error:
        return Rules(mistake=f"line {error}")
    except ValueError as error:
        return Rules(mistake=f"expected {error}")
    valid: list[tuple[Selector, str]] = []
    for number, entry in enumerate(entries, 1):
        try:
            valid.append(_rule(entry))
        except msgspec.ValidationError as error:
            return Rules(tuple(valid), f"rule {number}: {clipped(str(error))}")
        except ValueError as error:
            return Rules(tuple(valid), f"rule {number}: expected {clipped(str(error))}")
    return Rules(tuple(valid))


def _entries(text: str) -> list[object]:
    if len(text) > _MOST_CHARACTERS:
        raise ValueError(f"at most {_MOST_CHARACTERS} characters")
    match [each.value for each in documents.parse(text) if each.value is not None]:
        case []:
            return []
        case [list(entries)] if len(entries) <= _MOST_RULES:
            return entries
    raise ValueError(f"one list of at most {_MOST_RULES} rules, each a `selector` and a `class`")


def _rule(entry: object) -> tuple[Selector, str]:
    written = msgspec.convert(entry, _Written)
    selector = Selector.parse(written.selector)
    if any(term.key == CLASS for term in selector.requirements):
        raise ValueError(f"a selector without {CLASS}, which the rules themselves change")
    if not is_label_value(written.cpu_class):
        raise ValueError(VALID_CLASS)
    return selector, written.cpu_class
