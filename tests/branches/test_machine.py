import pytest

from tests.branches.machine import PLACES, WEIGHTS, Machine


@pytest.mark.slow
def test_every_lakehouse_always_holds_what_its_files_give(tmp_path):
    done = Machine(tmp_path, seed=1).run(6)
    assert done.keys() >= {(it, place) for it in WEIGHTS for place in PLACES if it != "drop"}
