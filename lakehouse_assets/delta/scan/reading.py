"""Reading data files as Polars frames with the table's current schema."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from polars.io.plugins import register_io_source
from pyroaring import BitMap64

from lakehouse_assets.delta.damage import note_read
from lakehouse_assets.delta.footers import Footer, read_footer, read_footers
from lakehouse_assets.delta.log.deletion_vectors import dead_positions, to_series
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.protocol import partitions
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.protocol.reshaping import reshape, stored_name
from lakehouse_assets.delta.protocol.schema import FIELD_ID, Column
from lakehouse_assets.delta.scan import small_files
from lakehouse_assets.model.locations import is_url

POSITION = "__lh_position"
_ORDER, _IS_KEPT = "__lh_file_order", "__lh_is_kept"
_UNLIKE = pl.exceptions.SchemaError, pl.exceptions.ColumnNotFoundError
# The files of one `FileWriter` share this id, and so their columns. An old Spark names them alike.
_WRITER = re.compile(r"(?:^|/)part-\d{5}-([0-9a-f-]{36})\.snappy\.parquet$")


def labelled(file: DataFile, labels: Mapping[str, str]) -> DataFile:
    """The file with further columns of one value, given as partition values are."""
    copy = DataFile({**file.action, "partitionValues": {**file.partition_values, **labels}})
    vars(copy).update(path=file.path, statistics=file.statistics)  # Not to parse them again.
    return copy


def label_column(name: str, dtype: pl.DataType) -> Column:
    return Column(name, dtype, name, {"name": name, "type": "string", "metadata": {}})


@dataclass(frozen=True)
class _Layout:
    """How a file stores a reader's columns. Files of one layout can share a Polars scan."""

    names: tuple[tuple[str, str], ...]
    """The name of each column that it stores, and the name that it has in the file."""
    types: tuple[tuple[str, pl.DataType], ...] | None
    """The file's schema. None if Polars cannot read it rightly."""
    constant: frozenset[str]
    """The physical names of the columns that its partition values give."""


@dataclass(frozen=True)
class Reader:
    """Reads `columns` from files of any earlier schema. A column that a file lacks is null."""

    log: Log
    columns: Sequence[Column]
    mapping: str
    _layouts: dict[object, tuple[object, _Layout]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({column.name: column.dtype for column in self.columns})

    def with_columns(self, *labels: Column) -> "Reader":
        """A reader that also gives these columns of `labelled` files."""
        columns = {column.name: column for column in (*self.columns, *labels)}
        return replace(self, columns=list(columns.values()))

    def scan(self, files: Sequence[DataFile]) -> pl.LazyFrame:
        """The live rows of the files, in the files' order."""
        return pl.concat([*self.frames(files)] or [pl.LazyFrame(schema=self.schema)])

    def frames(
        self,
        files: Sequence[DataFile],
        *,
        only: Mapping[DataFile, BitMap64] | None = None,
        positions: bool = False,
        held: float = 0,
    ) -> Iterator[pl.LazyFrame]:
        """The files' live rows (of some, `only` these positions) in order, a stretch at a time.

        The first `held` stretches of small files are read as they are yielded. That is quicker,
        unless columns go unused. With `positions`, the rows have `POSITION`.
        """
        only, small = only or {}, small_files.many_small(files)
        writers = self._writers(small)
        note_read(self.log, writers)
        footers = read_footers(self.log, (file for file in files if file not in writers))
        heights = {file: file.stored_rows or 0 for file in writers}
        for file, footer in ((it, footers[it]) for it in small if it in footers):
            is_native = self._layout(file, footer).types is not None
            if is_native and small_files.stays_small(file, footer.parquet):
                heights[file] = footer.parquet.num_rows

        def read(stretch: Sequence[DataFile], is_held: bool) -> pl.LazyFrame:
            if is_held:
                # Most likely all of ours are like the newest. Polars refuses any that is not.
                layouts = self._layouts_of(stretch, footers, lambda _: "")
                if all(map(self._is_complete, {id(it): it for it in layouts}.values())):
                    with suppress(*_UNLIKE):
                        return self._together(stretch, layouts, heights, only, positions, True)
            layouts = self._layouts_of(stretch, footers, writers.get)
            if any(it.types is None for it in layouts):
                return pl.concat(self._apart(stretch, only, positions))
            return self._together(stretch, layouts, heights, only, positions, is_held)

        for stretch, is_together in small_files.stretches(files, heights, len(self.columns)):
            if is_together and any(heights[file] for file in stretch):
                yield read(stretch, held > 0)
                held -= 1
            else:
                yield pl.concat(self._apart(stretch, only, positions, held > 0 and not small))

    def positioned(
        self,
        file: DataFile,
        *,
        ranges: Sequence[tuple[int, int]] | None = None,
        only: BitMap64 | None = None,
        content: bytes | None = None,
        is_held: bool = False,
    ) -> pl.LazyFrame:
        """A file's live rows (or `only` these positions), each with its position.

        `content` stands in for a file that has `native_names`. With `is_held`, a small file may be
        read at once.
        """
        layout = self._layout(file)
        if content is not None:
            rows = pl.scan_parquet(content, row_index_name=POSITION)
        elif layout.types is None:
            rows = self._through_arrow(file)
        elif is_held and (decoded := self._decoded(file, layout)) is not None:
            rows = decoded.lazy().with_row_index(POSITION)
        else:
            rows = self._native([file])
        position = pl.col(POSITION)
        if ranges is not None:
            # Polars reads no row group that a filter on the row index rules out.
            rows = rows.filter(pl.any_horizontal(position.is_between(*span) for span in ranges))
        if only is not None:
            rows = rows.filter(position.is_in(to_series(only).implode()))
        elif file.vector:
            rows = rows.filter(~position.is_in(to_series(dead_positions(self.log, file)).implode()))
        return self._shaped(rows, file, layout)

    def native_names(self, file: DataFile) -> set[str] | None:
        """The names that the columns have in the file. None unless Polars itself reads it."""
        layout = self._layout(file)
        return None if layout.types is None else {stored for _, stored in layout.names}

    def _writers(self, small: Sequence[DataFile]) -> dict[DataFile, str]:
        """The writer's id of each file that is named as ours are. One footer serves for each id."""
        # A bucket's small files are fetched along with their footers.
        if is_url(self.log.store.uri) or any(it.dtype.is_nested() for it in self.columns):
            return {}
        return {
            it: found[1] for it in small if it.stored_rows and (found := _WRITER.search(it.path))
        }

    def _layouts_of(
        self,
        files: Sequence[DataFile],
        footers: Mapping[DataFile, Footer],
        family: Callable[[DataFile], object],
    ) -> list[_Layout]:
        """Each file's layout: by its footer, or else by that of the last file of its family."""
        keys = [it if it in footers else (family(it), *it.partition_values) for it in files]
        last = dict(zip(keys, files, strict=True))
        layouts = {key: self._layout(file, footers.get(file)) for key, file in last.items()}
        return [layouts[key] for key in keys]

    def _is_complete(self, layout: _Layout) -> bool:
        """Whether Polars reads all the columns. If not, no scan would notice a file with more."""
        wanted = [it for it in self.columns if it.physical_name not in layout.constant]
        return layout.types is not None and len(layout.names) == len(wanted)

    def _apart(
        self,
        files: Sequence[DataFile],
        only: Mapping[DataFile, BitMap64],
        positions: bool,
        is_held: bool = False,
    ) -> Iterator[pl.LazyFrame]:
        """Scans that Polars can push a filter into: one for each run of files that are alike."""

        def kind(file: DataFile) -> object:
            if positions or file.vector or file in only or (is_held and small_files.is_small(file)):
                return file
            layout = self._layout(file)
            return file if layout.types is None else (layout, file.partition_values)

        for _, alike in groupby(files, kind):
            first, *rest = alike
            if rest:
                rows = self._shaped(self._native([first, *rest]), first, self._layout(first))
            else:
                rows = self.positioned(first, only=only.get(first), is_held=is_held)
            yield rows if positions else rows.drop(POSITION)

    def _together(
        self,
        files: Sequence[DataFile],
        layouts: Sequence[_Layout],
        heights: Mapping[DataFile, int],
        only: Mapping[DataFile, BitMap64],
        positions: bool,
        is_held: bool,
    ) -> pl.LazyFrame:
        """Small files in one scan for each layout, put back in the files' order."""
        numbers: dict[int, list[int]] = defaultdict(list)
        for number, file in enumerate(files):
            if heights[file]:
                numbers[id(layouts[number])].append(number)
        order = [number for some in numbers.values() for number in some]
        is_mixed = order != sorted(order)
        names = [*self.schema, *[POSITION] * positions, *[_ORDER] * is_mixed]

        def of_layout(some: Sequence[int]) -> pl.LazyFrame:
            alike = [files[number] for number in some]
            layout, counts = layouts[some[0]], [heights[file] for file in alike]
            constants = [
                _constants(alike, it) for it in self.columns if it.physical_name in layout.constant
            ]
            constants += [pl.Series(_ORDER, some, pl.UInt32)] * is_mixed
            sides, stored = [], self._stored(layout)
            if stored:
                rows = self.log.store.scan_parquet([file.path for file in alike])
                rows = rows.select(stored.values())
                # Polars lets files differ in their zone, and takes the first one's.
                times = (it for it in self.columns if it.dtype == pl.Datetime and it.name in stored)
                if zones := {it.name: it.dtype for it in times}:
                    rows = rows.cast(pl.Schema(zones))
                sides.append(rows.collect().rechunk().lazy() if is_held else rows)
            if constants or positions or not stored:
                sides.append(small_files.spread(constants, counts, POSITION))
            if is_partial := any(file.vector or file in only for file in alike):
                marks = [
                    (only[it], True) if it in only else (dead_positions(self.log, it), False)
                    for it in alike
                ]
                sides.append(pl.LazyFrame({_IS_KEPT: small_files.mask(counts, marks)}))
            # It refuses sides of different lengths.
            rows = pl.concat(sides, how="horizontal")
            given = {*stored, *(values.name for values in constants)}
            absent = [it for it in self.columns if it.name not in given]
            rows = rows.with_columns(pl.lit(None, it.dtype).alias(it.name) for it in absent)
            rows = rows.filter(_IS_KEPT) if is_partial else rows
            # Selecting no column would lose the number of rows.
            return rows.select(names) if names else rows.drop(pl.selectors.all())

        rows = pl.concat(map(of_layout, numbers.values()))
        rows = rows.sort(_ORDER, maintain_order=True).drop(_ORDER) if is_mixed else rows
        return rows.collect().lazy() if is_held else rows

    def _layout(self, file: DataFile, footer: Footer | None = None) -> _Layout:
        footer = footer or read_footer(self.log, file)
        key = id(footer.arrow), footer.calendar, *file.partition_values
        # In a reader that came from another process, the id was that of another object.
        if key not in self._layouts or self._layouts[key][0] is not footer.arrow:
            layout = self._new_layout(footer, frozenset(file.partition_values))
            known = [*self._layouts.values()]  # A copy, since threads that search share a reader.
            layout = next((it for _, it in known if it == layout), layout)
            self._layouts[key] = footer.arrow, layout
        return self._layouts[key][1]

    def _new_layout(self, footer: Footer, constant: frozenset[str]) -> _Layout:
        present = set(footer.arrow.names)

        def name_of(column: Column) -> str | None:
            # Spark gives a change file's own column no field id.
            if self.mapping == "id" and FIELD_ID in column.field["metadata"]:
                return stored_name(column.field, footer.arrow, "id")
            if column.physical_name in present:
                return column.physical_name
            return stored_name(column.field, footer.arrow, self.mapping.replace("id", "name"))

        names = {it.name: name_of(it) for it in self.columns if it.physical_name not in constant}
        is_native = not (footer.is_misread or footer.calendar) and all(
            self.mapping == "none" and footer.polars.get(column.physical_name) == column.dtype
            for column in self.columns
            if column.dtype.is_nested()
        )
        found = tuple((name, stored) for name, stored in names.items() if stored is not None)
        return _Layout(found, tuple(footer.polars.items()) if is_native else None, constant)

    def _decoded(self, file: DataFile, layout: _Layout) -> pl.DataFrame | None:
        wanted = self.schema
        return small_files.decoded(self.log, file, {it: wanted[name] for name, it in layout.names})

    def _native(self, files: Sequence[DataFile]) -> pl.LazyFrame:
        return self.log.store.scan_parquet([file.path for file in files], row_index_name=POSITION)

    def _stored(self, layout: _Layout) -> dict[str, pl.Expr]:
        """The columns that a file stores, in the table's types."""
        types, wanted = dict(layout.types or ()), {it.name: it.dtype for it in self.columns}
        stored = {}
        for name, it in layout.names:
            value = pl.col(it) if types.get(it) == wanted[name] else pl.col(it).cast(wanted[name])
            stored[name] = value.alias(name)
        return stored

    def _shaped(self, rows: pl.LazyFrame, file: DataFile, layout: _Layout) -> pl.LazyFrame:
        stored = self._stored(layout)

        def value(column: Column) -> pl.Expr:
            if column.name in stored:
                return stored[column.name]
            if text := file.partition_values.get(column.physical_name):
                return _literal(text, column.dtype)
            return pl.lit(None, column.dtype)

        return rows.select(*(value(each).alias(each.name) for each in self.columns), POSITION)

    def _through_arrow(self, file: DataFile) -> pl.LazyFrame:
        names = dict(self._layout(file).names)
        columns = {names[each.name]: each for each in self.columns if each.name in names}
        schema = pl.Schema({name: column.dtype for name, column in columns.items()})
        calendar, place = read_footer(self.log, file).calendar, f"{self.log.name}: {file.path}"

        def convert(leaf: pa.Array) -> pa.Array:
            return calendar.converted(leaf, place) if calendar else leaf

        def shape(batch: pa.RecordBatch, name: str) -> pl.Series:
            kind = columns[name].field["type"]
            values = reshape(batch[name], kind, source=self.mapping, target="none", convert=convert)
            return pl.Series(name, values).cast(schema[name])

        def batches(
            wanted: list[str] | None, where: pl.Expr | None, limit: int | None, _size: int | None
        ) -> Iterator[pl.DataFrame]:
            start = 0
            with self.log.store.open(file.path, file.size) as source:
                parquet = pq.ParquetFile(source, coerce_int96_timestamp_unit="us")
                for batch in parquet.iter_batches(columns=list(columns)):
                    # Polars leaves the limit to its source, and means it before the filter.
                    batch = batch if limit is None else batch.slice(0, limit - start)
                    end = start + batch.num_rows
                    positions = pl.int_range(start, end, dtype=pl.get_index_type(), eager=True)
                    series = [shape(batch, name) for name in columns]
                    rows = pl.DataFrame([*series, positions.alias(POSITION)])
                    rows = rows if where is None else rows.filter(where)
                    yield rows.select(wanted) if wanted else rows
                    if (start := end) == limit:
                        return

        return register_io_source(batches, schema={**schema, POSITION: pl.get_index_type()})


def _constants(files: Sequence[DataFile], column: Column) -> pl.Series:
    texts = [file.partition_values[column.physical_name] for file in files]
    return partitions.from_text(texts, column.dtype).alias(column.name)


def _literal(text: str, dtype: pl.DataType) -> pl.Expr:
    """A plain scalar. The first value of a series would cost each scan a reduction."""
    if dtype == pl.String:
        return pl.lit(text, dtype)
    value = partitions.from_text([text], dtype)
    if dtype.is_temporal():
        return pl.lit(value.cast(pl.Int64).item(), pl.Int64).cast(dtype)
    return pl.lit(value.item(), dtype)
