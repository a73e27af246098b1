"""When a remote counts as too slow, on a clock that the test turns."""

from contextlib import ExitStack

import pytest

from poolbuild.engine.cache.remote.stall_budget import StallBudget
from poolbuild.project.remote_address import without_credentials


def gives_up_after(*, at_once, answer_seconds, bytes_per_second, head_start=0):
    """None if it lasts ten minutes."""
    ticks = 0
    budget = StallBudget(4, clock=lambda: ticks / 10)
    while ticks < 6000:
        with ExitStack() as stack:
            counts = [stack.enter_context(budget.transfer()) for _ in range(at_once)]
            for _ in range(head_start):
                counts[0](50_000)
            for _ in range(round(answer_seconds * 10)):
                ticks += 1
                for count in counts:
                    count(bytes_per_second // at_once // 10)
                if budget.is_exhausted():
                    return ticks / 10
    return None


@pytest.mark.parametrize("at_once", [1, 12])
@pytest.mark.parametrize(("seconds", "rate"), [(0.3, 0), (600, 600_000)])
def test_a_distant_or_modest_server_is_waited_for(at_once, seconds, rate):
    assert gives_up_after(at_once=at_once, answer_seconds=seconds, bytes_per_second=rate) is None


@pytest.mark.parametrize("at_once", [1, 12])
@pytest.mark.parametrize(("seconds", "rate"), [(600, 0), (600, 20_000), (3, 0)])
def test_a_silent_trickling_or_tardy_one_costs_seconds_in_all(at_once, seconds, rate):
    assert 4 <= gives_up_after(at_once=at_once, answer_seconds=seconds, bytes_per_second=rate) < 6


def test_past_speed_buys_no_right_to_stall():
    assert gives_up_after(at_once=1, answer_seconds=600, bytes_per_second=0, head_start=10_000) < 5


@pytest.mark.parametrize(
    "url",
    [
        "h://me:hunter2@x/y",
        "h://me:a/hunter2@x",
        "h://me:hunter2?@x",
        "h://x?a=@hunter2",
        "h://x#hunter2",
    ],
)
def test_no_form_of_url_shows_its_secret(url):
    assert "hunter2" not in without_credentials(url)
