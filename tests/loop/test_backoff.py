from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.kube.errors import Failure, Terminal, TooManyRequests
from reconciler.loop.backoff import Backoff


def test_each_key_doubles_on_its_own_until_it_succeeds():
    backoff = Backoff(0.005, 300, jitter=(1, 1))
    assert [backoff.delay_after("a", Failure()) for _ in range(3)] == [0.005, 0.01, 0.02]
    assert backoff.delay_after("b", KeyError()) == 0.005
    backoff.forget("a")
    assert backoff.delay_after("a", Failure()) == 0.005


def test_a_terminal_error_is_not_retried_and_leaves_nothing():
    backoff = Backoff(0.005, 300)
    backoff.delay_after("a", Failure())
    assert backoff.delay_after("a", Terminal()) is None
    assert len(backoff) == 0


def test_retry_after_is_a_floor_even_above_the_cap():
    error = TooManyRequests("GET /", 429, "", retry_after=400)
    assert Backoff(0.005, 300).delay_after("a", error) == 400


def test_jitter_survives_at_the_cap_and_after_very_many_failures():
    backoff = Backoff(0.005, 300)
    late = [backoff.delay_after("a", Failure()) for _ in range(1200)][-100:]
    assert all(240 <= delay <= 300 for delay in late)
    assert len(set(late)) > 90


@settings(derandomize=True)
@given(st.floats(0.001, 5), st.floats(5, 1000), st.integers(1, 40))
def test_a_delay_stays_within_its_jitter_of_the_doubling(base, cap, failures):
    backoff = Backoff(base, cap, jitter=(1, 2))
    for attempt in range(failures):
        plain = min(base * 2**attempt, cap)
        assert plain <= backoff.delay_after("a", Failure()) <= 2 * plain
