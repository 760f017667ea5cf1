"""The stored definition of a view that SQL created."""

from collections.abc import Mapping

from lakehouse_assets.model.dataset import Strategy
from lakehouse_assets.state.records import Record


class ViewDefinition(Record, frozen=True, kw_only=True):
    query: str
    schema: str
    """The schema that was current at its creation, for names without one."""
    catalog: str = "spark_catalog"
    """What the root was called then."""
    columns: tuple[tuple[str, str], ...] = ()
    """The query's name and the view's for each column. With none, it has all of the query's."""
    comment: str | None = None
    """Of a plain view. A materialized view's is its table's."""
    comments: Mapping[str, str] = {}
    """By column."""
    strategy: Strategy = "auto"
