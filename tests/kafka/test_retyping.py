import polars as pl
import pytest

from tests.tables import by_delta_rs

pytestmark = pytest.mark.server


def test_column_of_a_topic_changes_its_type_and_back_with_no_new_message(lake, topic):
    def values(**options):
        lake.refresh(raw := topic.bronze(**options))
        return by_delta_rs(lake.table(raw)).sort("_offset").select("n", "_rescued").rows()

    topic.send('{"n": 5}', '{"n": "1,234"}', '{"n": 1.5e3}')
    assert values() == [("5", None), ("1,234", None), ("1.5e3", None)]
    typed = [(5.0, None), (None, '{"n":"1,234"}'), (1500.0, None)]
    assert values(schema={"n": pl.Float64}) == typed
    topic.send('{"n": 7}')
    assert values(schema={"n": pl.Float64}) == [*typed, (7.0, None)]
    assert values() == [*typed, (7.0, None)]
    as_text = [("5.0", None), ("1,234", None), ("1500.0", None), ("7.0", None)]
    assert values(schema={"n": pl.String}) == as_text
