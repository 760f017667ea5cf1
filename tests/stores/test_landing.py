import pytest

from lakehouse_assets.errors import StorageError
from lakehouse_assets.ingest.files.landing import find_files, is_unchanged
from lakehouse_assets.ingest.files.read import read_file
from lakehouse_assets.refresh.bronze.files.source import Files

pytestmark = pytest.mark.server


def test_objects_are_found_read_and_watched(server):
    place, options = server.new_place(), server.options
    store = server.client(place)
    for key in ("in/o/a b%.csv", "in/o/.a.csv", "in/o/deep/b.csv", "in/other/c.csv"):
        store.put(key, b"a;b\n1;2\n")
    source = Files("o/*.csv")
    [file] = find_files(source, f"{place}/in", options)
    assert file.name == "o/a b%.csv"
    assert next(read_file(source, file, {})).rows() == [("1", "2", 1, None)]
    assert is_unchanged(file)
    store.put("in/o/a b%.csv", b"a;b\n1;3\n")
    assert not is_unchanged(file)
    for pattern in ("**/b.csv", "in/o/deep/b.csv", "in/o/deep"):
        [file] = find_files(Files(f"{place}/{pattern}"), "unused", options)
        assert file.name == f"{place}/in/o/deep/b.csv"


def test_missing_bucket_is_an_error_not_an_empty_folder(server):
    with pytest.raises(StorageError, match=r"://absent/in cannot be read.*bucket does not exist"):
        find_files(Files("*.csv"), f"{server.scheme}://absent/in", server.options)
