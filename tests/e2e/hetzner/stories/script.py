"""What a seed stands for: a small fleet, what runs on it, and what happens to it."""

import random

import attrs

APPS = (
    "web",
    "spread-by-host",
    "spread-by-zone",
    "apart",
    "db",
    "operator",
    "job",
    "bare",
    "local",
)
WEIGHTS = {
    "good_image": 3,
    "bad_image": 4,
    "image_that_never_joins": 1,
    "revert": 3,
    "scale_up": 2,
    "scale_down": 2,
    "move_locations": 2,
    "rename": 1,
    "node_dies": 2,
    "server_vanishes": 1,
    "request": 1,
    "freeze": 1,
    "sell_out": 1,
    "outage": 1,
    "restore": 0.5,
    "kill": 0.5,
}
"""Each is a method of `Story`."""


@attrs.frozen
class Script:
    seed: int
    replicas: int
    budget: str
    repairs: bool
    apps: tuple[str, ...]
    guarded: bool
    """Whether the Deployments have PodDisruptionBudgets."""
    events: tuple[tuple[str, float], ...]
    """Each with the seconds until the next, which is rarely enough for it to settle."""
    heeds: str = ""
    """A pattern for the advice that its user follows."""

    @property
    def names(self):
        return [name for name, _ in self.events]


def written(seed, weights=WEIGHTS):
    dice = random.Random(seed)
    names = dice.choices(list(weights), list(weights.values()), k=dice.randint(2, 5))
    return Script(
        seed=seed,
        replicas=dice.randint(2, 4),
        budget=dice.choice(["10%", "50%", "100%"]),
        repairs=dice.random() < 0.6,
        apps=("web", *dice.sample(APPS[1:], dice.randint(1, 3))),
        guarded=dice.random() < 0.7,
        events=tuple((name, dice.choice([0, 1, 3, 6, 6, 16])) for name in names),
    )
