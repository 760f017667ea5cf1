"""Guards date parsing without a format, which Polars infers from each batch's first value."""

import polars as pl

from lakehouse_assets.errors import DataError
from lakehouse_assets.ivm.polars_plan.format.codec import (
    Raw,
    decode_expression,
    encode_expression,
    rewrite,
)
from lakehouse_assets.model.quoting import quoted

# Polars guesses day first or year first. Only with a short year does a text fit both.
_SHORT_YEAR = r"^\s*\d{1,2}[-/.]\d{1,2}[-/.]\d{1,2}(\D|$)"


def without_ambiguous_dates(raw: Raw) -> Raw:
    """Make the expression fail on a string whose date depends on the inferred format."""

    def guarded(piece: Raw) -> Raw | None:
        match piece:
            case {
                "Function": {
                    "input": [text, *others],
                    "function": {"StringExpr": {"Strptime": [_, {"format": None}]}},
                } as body
            }:
                texts = encode_expression(rewrite(text, guarded))
                checked = texts.map_batches(_refuse, pl.self_dtype(), is_elementwise=True)
                return {"Function": body | {"input": [decode_expression(checked), *others]}}
        return None

    return rewrite(raw, guarded)


def _refuse(texts: pl.Series) -> pl.Series:
    if len(found := texts.filter(texts.cast(pl.String).str.contains(_SHORT_YEAR))):
        raise DataError(
            f'the date {quoted(found[0])} in "{texts.name}" is parsed with no format, and would '
            'be read by the rows beside it. Give the format, as in .str.to_date("%d-%m-%y").'
        )
    return texts
