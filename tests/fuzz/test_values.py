import csv
import io
import json
import math
import re
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal, InvalidOperation
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from lakehouse_assets.ingest.schema.spellings import is_missing
from tests.fuzz.fuzzing import mutated, randoms

PIECES = [*"0123456789009.,-+eE:TZ /'()", *"٣\uff13²\u2212\u00a0", "24", "60", "9" * 20]
NUMBERS = [pl.Int8, pl.Int64, pl.UInt64, pl.Decimal(5, 2), pl.Decimal(38, 10), pl.Float64]
TIMES = [pl.Date, pl.Datetime("us"), pl.Datetime("ms", "UTC"), pl.Datetime("us", "Europe/Paris")]


@pytest.fixture
def typed(read):
    """Each text's value. One that has none must be rescued as it was, or a word for null."""

    def typed(texts, dtype, **options):
        csv.writer(out := io.StringIO()).writerows([("at", "it"), *enumerate(texts)])
        found = read(out.getvalue(), schema={"it": dtype}, separator=",", **options)
        missing = is_missing(pl.Series(texts))
        # An offset can carry a time out of Python's years, so times are counts since 1970.
        values = found["it"].to_physical() if dtype.is_temporal() else found["it"]
        rows = zip(values, found["_rescued"], strict=True)
        for text, (value, rescued), is_null in zip(texts, rows, missing, strict=True):
            is_lost = value is None and not is_null
            assert json.loads(rescued or "{}") == ({"it": text} if is_lost else {})
        return values.to_list()

    return typed


def number(rng):
    size = rng.choice([2, 3, 5, 19, 28, 38])
    whole = rng.choice([rng.randrange(10**size), 10**size - 1, 2**7, 2**63, 2**63 - 1, 0])
    return Decimal(f"{rng.choice('+-')}{whole}e-{rng.choice([0, 0, 1, 2, 3, 10])}")


def held(value, dtype):
    """What a column of the type holds of a number, if it holds it."""
    if dtype == pl.Float64:
        near = float(value)
        return near if math.isfinite(near) and (near or not value) else None
    if value and abs(value.adjusted()) > 99:
        return None
    low, high = {pl.Int8: (-(2**7), 2**7), pl.UInt64: (0, 2**63)}.get(dtype, (-(2**63), 2**63))
    if scale := getattr(dtype, "scale", 0):
        low, high = 1 - 10**dtype.precision, 10**dtype.precision
    above, below = value.as_integer_ratio()
    units, rest = divmod(above * 10**scale, below)
    return value if not rest and low <= units < high else None


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
@pytest.mark.parametrize("mark", ".,")
def test_number_in_any_spelling_is_exact_or_rescued(typed, dtype, mark):
    def spelled(rng, value):
        group = rng.choice(["", " ", "'", ".,".replace(mark, "")])
        digits = f"{value.copy_abs():,f}".translate({ord(","): group, ord("."): mark})
        return rng.choice(["-{}", "({})", "{}-"] if value < 0 else ["{}", "+{}"]).format(digits)

    cases = [(spelled(rng, value := number(rng)), value) for rng in randoms(30)]
    found = typed([text for text, _ in cases], dtype, decimal_mark=mark)
    for (text, value), ours in zip(cases, found, strict=True):
        assert ours == held(value, dtype), text


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_damaged_number_is_never_another_than_python_reads(typed, dtype):
    texts = [mutated(rng, f"{number(rng):f}", PIECES) for rng in randoms(100)]
    for text, ours in zip(texts, typed(texts, dtype, decimal_mark="."), strict=True):
        try:
            theirs = Decimal(text)
        except InvalidOperation:
            continue
        assert ours is None or ours == held(theirs, dtype), text


def count_of(time, dtype):
    zone = time.tzinfo or ZoneInfo(getattr(dtype, "time_zone", None) or "UTC")
    unit = {"ms": "milliseconds", "us": "microseconds"}.get(getattr(dtype, "time_unit", ""), "days")
    since = time.replace(tzinfo=zone) - datetime(1970, 1, 1, tzinfo=UTC)
    count, rest = divmod(since, timedelta(**{unit: 1}))
    return None if rest else count


def moment(rng):
    start = rng.choice([datetime(1, 1, 1), datetime(9999, 12, 30), *[datetime(2026, 3, 28)] * 3])
    return start + timedelta(seconds=rng.choice([0, rng.randrange(172_800)]))


@pytest.mark.parametrize(
    ("order", "form"),
    [
        ("dmy", "%d.%m.%Y %H:%M:%S"),
        ("mdy", "%m/%d/%y %I:%M:%S %p"),
        ("ymd", "%Y%m%dT%H%M%S"),
        ("mdy", "%a, %d %b %Y %H:%M:%S GMT"),
        ("dmy", "%B %d, %Y at %I:%M:%S%p"),
        ("mdy", "%d-%b-%y %I.%M.%S.%f000 %p"),
        ("dmy", "%Y-%m-%d-%H.%M.%S.%f"),
        ("dmy", "%b %d %Y %I:%M:%S:000%p"),
        ("dmy", "%Y-%m-%d %H:%M:%S +0000 UTC m=+0.5"),
        ("dmy", "%a %b %d %H:%M:%S UTC %Y"),
        ("mdy", "[%d/%b/%Y:%H:%M:%S +0000]"),
    ],
)
def test_time_that_python_wrote_is_read_back(typed, order, form):
    times = [datetime(1969, 1, 1) + timedelta(0, rng.randrange(3 * 10**9)) for rng in randoms(20)]
    found = typed([it.strftime(form) for it in times], pl.Datetime("us"), date_order=order)
    assert found == [count_of(it, pl.Datetime("us")) for it in times]


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/New_York", "Asia/Kathmandu"])
def test_damaged_oracle_time_is_never_another_than_python_reads(typed, zone):
    form, dtype = "%d-%b-%Y %I.%M.%S.%f %p", pl.Datetime("us", "UTC")
    times = [datetime(2026, 1, 1) + timedelta(0, rng.randrange(10**8)) for rng in randoms(20)]
    texts = [it.strftime(form).upper() for it in times]
    texts += [mutated(rng, text, PIECES) for rng, text in zip(randoms(20), texts, strict=True)]
    found = typed([f"{it} {zone.upper()}" for it in texts], dtype, date_order="dmy")
    assert sum(it is not None for it in found) > 0.9 * len(times)
    for text, ours in zip(texts, found, strict=True):
        try:
            theirs = datetime.strptime(text, form).replace(tzinfo=ZoneInfo(zone))
        except ValueError:
            continue
        assert ours in (None, count_of(theirs, dtype)), text


@pytest.mark.parametrize("dtype", TIMES, ids=str)
def test_damaged_time_is_never_another_than_python_reads(typed, dtype):
    def written(rng):
        zone = rng.choice([None, UTC, timezone(timedelta(minutes=rng.randint(-900, 900)))])
        text = moment(rng).replace(tzinfo=zone, microsecond=rng.choice([0, 0, 5000, 1])).isoformat()
        text = text[:10] if rng.random() < 0.2 else text
        return text if rng.random() < 0.3 else mutated(rng, text, PIECES)

    texts = [written(rng) for rng in randoms(100)]
    found = typed(texts, dtype, date_order="ymd")
    assert any(found)
    iso = r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?)?"
    for text, ours in zip(texts, found, strict=True):
        # Polars' table of summer times ends with this century.
        is_far = "Paris" in str(dtype) and text > "2100" and not re.search("Z|[+-]..:..$", text)
        if ours is not None and re.fullmatch(iso, text, re.ASCII) and not is_far:
            assert ours == count_of(datetime.fromisoformat(text), dtype), text
    # A column that is clean throughout takes another way, to the same values.
    for text, ours in list(zip(texts, found, strict=True))[::100]:
        assert typed([text], dtype, date_order="ymd") == [ours], text


@pytest.mark.parametrize("zone", ["", "Z", "+01", "-0130", "+01:30", "+24:00", "+01:60"])
def test_time_does_not_depend_on_the_rest_of_its_column(typed, zone):
    dtype = pl.Datetime("us", "UTC")
    times = ["T18", " 18", "T18:05", "T24:00", "T18:05:60", "T18:05:01.", "T18:05:01.5", ""]
    texts = [f"2026-03-28{time}{zone}" for time in times]
    together = typed(texts, dtype)
    assert together == [typed([text], dtype)[0] for text in texts]
    if zone not in ("+24:00", "+01:60"):
        assert together[0] == count_of(datetime.fromisoformat(texts[0]), dtype)
