import json
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pytest

from lakehouse_assets.errors import BadFileError

MONEY = pl.Decimal(10, 2)
RESCUED = object()
DAY = date(2026, 3, 25)
EVENING = datetime(2026, 3, 25, 18, 5)


def column(*values):
    return "k,v\n" + "".join(f'k,"{value}"\n' for value in values)


def same(value, *texts):
    return dict.fromkeys(texts, value)


SPELLINGS = {
    pl.Int16: same(1234, "1234", " +1234 ", "1,234", "1 234", "1'234", "1234.0", "1.234e3")
    | same(-5, "(5)", "5-", "\u22125", "-\uff15")
    | same(None, "", "NA", "n/a", "#N/A", "NULL", "-", "NaN")
    | same(RESCUED, "1.5", "40000", "12,34,5", "0x10", "ten", "10²", "--5", "#DIV/0!"),
    pl.Int64: {"9007199254740993": 9007199254740993, "12,34,567": 1234567}
    | same(RESCUED, "1.23457E+11", "9223372036854775808"),
    MONEY: same(Decimal("1234.50"), "1234.5", "1,234.50", "1.234,50", "1\u202f234,5", "1234.5000")
    | same(Decimal("-0.50"), "-.5", "-,5", "-5e-1")
    | same(RESCUED, "0.005", "123456789", "$5", "5%", "inf", "1,23.4", "1e-9"),
    pl.Float64: {"0.1": 0.1, "2,5": 2.5, "1e3": 1000.0, "-inf": float("-inf"), "0e5": 0.0}
    | same(RESCUED, "1e400", "1e-400", "1.2.3"),
    pl.Boolean: same(True, "true", "TRUE", "Yes", "y", "1", " T")
    | same(False, "false", "No", "0", "off")
    | same(RESCUED, "2", "maybe"),
    pl.Date: same(DAY, "2026-03-25", "2026/3/25", "20260325", "25.03.2026", "3/25/2026", "3/25/26")
    | same(DAY, "25-Mar-26", "March 25, 2026", "Wed, 25th March 2026", "2026-03-25 00:00:00")
    | same(RESCUED, "2026-02-30", "2026-03-25 10:00", "46106", "0000-01-01", "13/13/2026"),
    pl.Datetime("ms"): same(EVENING, "2026-03-25T18:05:00", "2026-03-25 18:05", "20260325T180500")
    | same(EVENING, "3/25/2026 6:05 PM", "2026-03-25T18:05:00.000000Z")
    | {"2026-03-25": datetime(2026, 3, 25), "25.3.2026 12:00 am": datetime(2026, 3, 25)}
    | same(RESCUED, "2026-03-25T18:05:00.0001", "2026-03-25T18:05:60", "2026-03-25T18:05+01:00"),
    pl.Datetime("us", "Europe/Berlin"): same(
        EVENING.replace(tzinfo=UTC),
        *("2026-03-25 19:05:00", "2026-03-25T18:05:00Z", "2026-03-25 13:05:00 -0500"),
    )
    | same(RESCUED, "2026-03-29 02:30:00", "2026-10-25 02:30:00", "2026-03-25 18:05 EST"),
}


def outcomes(frame):
    rescued = frame.get_column("_rescued", default=None)
    texts = [None] * frame.height if rescued is None else rescued
    return [
        (value, text and json.loads(text)) for value, text in zip(frame["v"], texts, strict=True)
    ]


@pytest.mark.parametrize("dtype", SPELLINGS, ids=str)
def test_value_is_read_exactly_or_rescued(load, read, dtype):
    cases = SPELLINGS[dtype]
    expected = [(None, {"v": text}) if it is RESCUED else (it, None) for text, it in cases.items()]
    alone = [read(column(text), schema={"v": dtype})[0] for text in cases]
    assert {frame.schema["v"] for frame in alone} == {pl.Series(dtype=dtype).dtype}
    assert outcomes(pl.concat(alone)) == expected
    options = {"decimal_mark": "."} if dtype == pl.Int16 else {}
    together = load(column(*cases), schema={"v": dtype}, **options)
    assert outcomes(together) == expected


def test_rescued_holds_each_misfit_of_the_row(load):
    rows = load('a,b\n"x""}",{y\n1,z\n2,3\n', schema={"a": pl.Int8, "b": pl.Int8})
    rescued = [it and json.loads(it) for it in rows["_rescued"]]
    assert rescued == [{"a": 'x"}', "b": "{y"}, {"b": "z"}, None]


@pytest.mark.parametrize(
    ("content", "dtype", "option", "value"),
    [
        ("k,v\nk,03/04/2026\n", pl.Date, {"date_order": "dmy"}, date(2026, 4, 3)),
        ("k,v\nk,03.04.2026\n", pl.Date, {"date_order": "mdy"}, date(2026, 3, 4)),
        ("k,v\nk,13/04/26\n", pl.Date, {"date_order": "ymd"}, date(2013, 4, 26)),
        (
            column("3/4/2026", "13/4/2026", "4/13/2026"),
            pl.Date,
            {"date_order": "dmy"},
            date(2026, 4, 3),
        ),
        ('k,v\nk,"1,234"\n', pl.Float64, {"decimal_mark": ","}, 1.234),
        ("k;v\nk;1.234\n", pl.Float64, {"decimal_mark": ","}, 1234),
        ("k,v\nk,1.000\n", pl.Int64, {"decimal_mark": "."}, 1),
        ('w,v\n"2,5",51.507\n', pl.Float64, {"decimal_mark": "."}, 51.507),
    ],
)
def test_ambiguous_value_names_the_option(load, refusal, content, dtype, option, value):
    schema = {"v": dtype, "w": MONEY}
    [(name, choice)] = option.items()
    message = refusal(content, schema=schema)
    assert "line 2" in message
    assert f'{name}="{choice}"' in message
    assert load(content, schema=schema, **option)["v"][0] == value


@pytest.mark.parametrize(
    ("content", "dtype", "value"),
    [
        (column("03/04/2026", "25/04/2026"), pl.Date, date(2026, 4, 3)),
        (column("03/04/2026", "04/25/2026"), pl.Date, date(2026, 3, 4)),
        (column("04/04/2026"), pl.Date, date(2026, 4, 4)),
        ("v,day\n03/04/2026,25/04/2026\n", pl.Date, date(2026, 4, 3)),
        ("k;v\nk;03.04.2026\n", pl.Date, date(2026, 4, 3)),
        (column("1.234"), pl.Float64, 1.234),
        (column("1.234", "2,5"), pl.Float64, 1234),
        (column("1,234", "2.5"), pl.Float64, 1234),
        ("v;price\n1.000;2,50\n", pl.Int64, 1000),
    ],
)
def test_rest_of_the_file_settles_a_value(load, content, dtype, value):
    assert load(content, schema={"v": dtype, "day": pl.Date, "price": MONEY})["v"][0] == value


def test_evidence_counts_however_late_it_comes(read, small_blocks):
    chunks = read(column(*["03/04/2026"] * 40, "25/04/2026"), schema={"v": pl.Date})
    assert len(chunks) > 2
    assert chunks[0]["v"][0] == date(2026, 4, 3)
    with pytest.raises(BadFileError, match=r"line 2: .1\.234. .*decimal_mark"):
        read(column("1.234", *["7"] * 60, "1.234,5"), schema={"v": pl.Float64})


def test_counts_since_1970_need_their_unit(load):
    schema, content = {"v": pl.Datetime("us", "UTC")}, column("1774461900")
    assert load(content, schema=schema)["_rescued"].to_list() == ['{"v":"1774461900"}']
    assert load(content, schema=schema, epoch_unit="s")["v"][0] == EVENING.replace(tzinfo=UTC)


@pytest.mark.parametrize("seed", range(12))
def test_values_survive_a_locale(read, seed):
    rng = random.Random(seed)
    marks = str.maketrans(rng.choice([{}, {",": ".", ".": ","}, {",": " ", ".": ","}]))
    form = rng.choice(["%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d %b %Y %H:%M:%S"])
    start = datetime.combine(DAY, time())
    rows = [
        (
            Decimal(rng.randrange(-(10**9), 10**9)) / 100,
            rng.randrange(10 ** rng.randrange(1, 8)),
            start + timedelta(seconds=rng.randrange(10**8)),
        )
        for _ in range(60)
    ]
    lines = [f"{a:,.2f};{n:,}".translate(marks) + f";{at:{form}}\n" for a, n, at in rows]
    schema = {"a": MONEY, "n": pl.Int64, "at": pl.Datetime("us")}
    [found] = read("a;n;at\n" + "".join(lines), schema=schema)
    assert found.select(*schema).rows() == rows


@pytest.mark.parametrize(
    ("dtype", "fits", "misfit"),
    [
        (pl.UInt64, str(2**63 - 1), str(2**63)),
        (pl.Datetime("ns"), "2026-03-25T18:05:00.000001000", "2026-03-25T18:05:00.000000001"),
    ],
)
def test_value_that_only_delta_cannot_hold_is_rescued(load, dtype, fits, misfit):
    rows = load(column(fits, misfit), schema={"v": dtype})
    assert rows["_rescued"].to_list() == [None, f'{{"v":"{misfit}"}}']
    assert rows["v"].is_null().to_list() == [False, True]
