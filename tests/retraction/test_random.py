import pytest

from tests.retraction.campaign import KINDS, trial


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_random_retractions_leave_what_a_fresh_build_of_the_other_files_gives(tmp_path, seed):
    assert trial(tmp_path, seed, KINDS[seed::3], steps=4)
