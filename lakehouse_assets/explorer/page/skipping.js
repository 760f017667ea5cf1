// Whether a filter must open a file. The tests hold this to delta/skipping.py.

const OPERATORS = ["=", "<", "<=", ">", ">=", "is null", "is not null"];
const takesValue = (operator) => !operator.startsWith("is ");

/** A null bound is unknown. The bounds allow for a writer's rounding; the words are the log's. */
function rangeOf(column, index) {
  const [low, high, hasNulls, hasValues, lowWords = low, highWords = high] = column.files[index];
  const bound = (text) => (text === null ? null : KINDS[column.kind].bound(text));
  return { low: bound(low), high: bound(high), hasNulls, hasValues, lowWords, highWords };
}

function mustRead(column, range, operator, value) {
  if (operator === "is null") return Boolean(range.hasNulls);
  if (!range.hasValues) return false;
  if (operator === "is not null") return true;
  const { compare } = KINDS[column.kind];
  let { low, high } = range;
  if (compare === compareFloats && !column.isPartition) {
    // Writers leave NaN out of the maximum, though it is above every number.
    if (operator.startsWith(">") || Number.isNaN(value)) high = null;
    if (Number.isNaN(value)) low = null;
  }
  const below = low === null ? -1 : compare(low, value);
  const above = high === null ? 1 : compare(high, value);
  return {
    "<": below < 0,
    "<=": below <= 0,
    ">": above > 0,
    ">=": above >= 0,
    "=": below <= 0 && above >= 0,
  }[operator];
}
