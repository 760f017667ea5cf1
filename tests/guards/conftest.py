import pytest

import lakehouse_assets as lh
from tests.tables import files_under, land


@pytest.fixture
def deliver(lake, tmp_path):
    """Land a file of (id, n) rows, and refresh the datasets."""

    def deliver(rows, *datasets):
        name = f"{len(files_under(tmp_path / 'landing')):03}.csv"
        land(tmp_path, name, "id,n\n" + "".join(f"{key},{n}\n" for key, n in rows))
        return lake.refresh(*datasets) if datasets else None

    return deliver


@pytest.fixture
def refused(tmp_path):
    """Call something that must fail and write nothing. Gives the error's text."""

    def refused(act, *arguments, **options):
        before = files_under(tmp_path)
        with pytest.raises(lh.LakehouseError) as caught:
            act(*arguments, **options)
        assert files_under(tmp_path) == before
        return str(caught.value)

    return refused
