"""Play each scenario calmly, then with a fault: the end must be the same, and no invariant break.

By default a seeded sample runs. `FAULT_MATRIX=whole` (`tox -e faults`) runs every combination.
"""

import os
import random

import pytest

from tests.disturb import faults, scenarios, states
from tests.disturb.run import staged

WHOLE = os.environ.get("FAULT_MATRIX") == "whole"

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]
_calm_runs = {}


async def calm(plane, name):
    if name not in _calm_runs:
        async with staged(plane, scenarios.ALL[name]) as run:
            _calm_runs[name] = await run.play(), sorted(run.sites)
    return _calm_runs[name]


def combinations(kinds):
    """In the sample, one fault for each scenario, so that all faults have their turn."""
    every = [(name, kind) for name in scenarios.ALL for kind in kinds]
    sample = [(name, [*kinds][place % len(kinds)]) for place, name in enumerate(scenarios.ALL)]
    return every if WHOLE else sample


@pytest.mark.parametrize(("name", "kind"), combinations(faults.AT_EACH_WRITE))
async def test_a_fault_at_a_write_changes_nothing(plane, name, kind, record_property):
    expected, sites = await calm(plane, name)
    failures, struck = [], 0
    for site in sites if WHOLE else random.Random(name).sample(sites, min(2, len(sites))):
        fault = faults.AT_EACH_WRITE[kind](site)
        try:
            async with staged(plane, scenarios.ALL[name], fault) as run:
                assert await run.play() == expected
        except Exception as error:
            error.add_note(f"{kind} at {site}")
            failures.append(error)
        # A write that timing merged into its neighbour this time cannot be struck.
        struck += fault.fired
        record_property("struck" if fault.fired else "not reached", site)
    if failures:
        raise ExceptionGroup(f"{len(failures)} runs went wrong", failures)
    assert struck or not WHOLE


@pytest.mark.parametrize(("name", "kind"), combinations(faults.DURING_THE_CHANGE))
async def test_a_fault_during_the_change_changes_nothing(plane, name, kind, record_property):
    expected, _ = await calm(plane, name)
    fault = faults.DURING_THE_CHANGE[kind]()
    async with staged(plane, scenarios.ALL[name], fault) as run:
        assert await run.play() == expected
    assert fault.fired
    record_property("struck", kind)


@pytest.mark.parametrize(
    ("name", "mutation", "fault"),
    [
        pytest.param(name, mutation, fault, id=label)
        for name, scenario in scenarios.ALL.items()
        for label, mutation, fault in scenario.mutants
    ],
)
async def test_a_service_without_one_of_its_safeguards_is_caught(plane, name, mutation, fault):
    expected, _ = await calm(plane, name)
    differs = False
    try:
        async with staged(plane, scenarios.ALL[name], fault and fault(), mutation) as run:
            differs = await run.play() != expected
    except (AssertionError, RuntimeError):
        # Only a broken invariant counts: a mutant that fails to start proves nothing.
        if not run.world.violations:
            raise
    assert not [each for each in run.world.violations if "crashed" in each or "monitor" in each]
    assert differs or run.world.violations


@pytest.mark.parametrize("path", sorted(states.FOLDER.glob("*.json")), ids=lambda path: path.stem)
async def test_a_state_that_a_release_left_in_mid_change_is_resumed(plane, path):
    name = path.stem.rpartition("-")[0]
    expected, _ = await calm(plane, name)
    async with staged(plane, scenarios.ALL[name]) as run:
        await states.restore(run, path.read_text())
        await run.scenario.resume()
        await run.add_replica()
        assert await run.conclude() == expected
        assert run.sites, "there was nothing left to do"


def test_every_scenario_has_a_saved_state():
    saved = {path.stem.rpartition("-")[0] for path in states.FOLDER.glob("*.json")}
    assert saved == set(scenarios.ALL)
