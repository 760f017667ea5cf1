import pytest

from lakehouse_assets.model.quoting import HIDDEN, foreign, quoted, without_values


@pytest.mark.parametrize("value", ["Ann", "a\n\nb", "a\u203a b \u2039c", quoted("nested"), "", 7])
def test_a_value_is_hidden_whole_whatever_it_holds(value):
    assert without_values(f"t: {quoted(value)} is wrong.") == f"t: {HIDDEN} is wrong."


def test_a_value_that_was_cut_short_is_hidden_too():
    assert without_values(f"t: {quoted('Annabel')[:4]}") == f"t: {HIDDEN}"


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("Ann has no such street", "#"),
        ("[Errno 2] No such file or directory: 'Ann'", "[Errno 2] No such file or directory: #"),
        ("GET t/who%3DAnn: 403 Forbidden: <Key>Ann</Key>", "#403 Forbidden#"),
        ("name 'pd' is not defined", "name 'pd' is not defined"),
    ],
)
def test_of_a_foreign_message_only_what_is_known_to_hold_no_value_stays(said, shown):
    assert without_values(foreign(said)) == shown.replace("#", HIDDEN)


def test_a_data_files_path_loses_its_partitions_values():
    said = without_values("t: city=New York/who=Ann/0-1.parquet is gone.")
    assert said == f"t: city={HIDDEN}/who={HIDDEN}/0-1.parquet is gone."
