import pytest

from fakes.waiting import eventually, until_passes


async def test_eventually_returns_the_first_truthy_value():
    objects = iter([None, {}, {"status": []}, {"status": [0]}, {"status": ["done"]}])

    async def check():
        return next(objects)["status"][0]

    assert await eventually(check) == "done"


async def test_a_timeout_shows_the_last_value():
    with pytest.raises(AssertionError, match=r"still returned \[\]"):
        await eventually(list, timeout=0)


async def test_a_timeout_shows_the_last_assertion():
    def check():
        raise AssertionError("two pods are left")

    with pytest.raises(AssertionError, match="two pods are left"):
        await until_passes(check, timeout=0)


async def test_a_false_value_does_not_count_as_passing():
    with pytest.raises(TypeError, match="use eventually"):
        await until_passes(lambda: False)


async def test_a_bug_in_the_check_ends_the_wait():
    with pytest.raises(TypeError, match="has no len"):
        await eventually(lambda: len(1))
