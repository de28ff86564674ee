import pytest

from tests.support.chaos import Weather, run_through

pytestmark = pytest.mark.slow


def test_a_run_through_chaos_ends_with_the_rows_of_a_calm_one(tmp_path):
    calm = run_through(tmp_path / "calm", 16, Weather(0, mean_gap=0), timeout_sec=600)
    stormy = run_through(tmp_path / "stormy", 16, Weather(1, mean_gap=22))
    assert len(calm.answers) == 16
    assert stormy.answers == calm.answers
    assert len(stormy.faults) == 6  # every kind has struck
