// Each file's range in one column, against a filter that the reader chooses.

function skippingContent(table, entry, live) {
  const { filters } = table.definitions[entry.definition];
  if (!filters.length) return hint("No column here has a type for which files record a range.");
  const { filter } = state;
  const [name, index] = filters.find(([it]) => it === filter.column) ?? filters[0];
  const column = table.ranges[index];
  const files = column.fault
    ? []
    : live.map((it) => ({ ...it.file, ...rangeOf(column, it.index) }));
  const result = h(".flow");
  const input = h("input", { id: "value", type: "text", spellcheck: false, autocomplete: "off" });
  const isChosen = filter.column === name && filter.text !== null;
  input.value = isChosen ? filter.text : typedAs(tellingValue(column, files));
  input.disabled = !takesValue(filter.operator);
  const draw = () =>
    fill(result, column.fault ? hint(column.fault) : rangeChart(column, files, input.value));
  input.addEventListener("input", () => {
    state.filter = { ...state.filter, column: name, text: input.value };
    draw();
  });
  draw();
  const choose = (change) => go({ filter: { ...state.filter, ...change } });
  const columns = select(
    "column",
    filters.map(([it]) => [it, it]),
    name,
    (it) => choose({ column: it, text: null }),
  );
  const operators = select(
    "operator",
    OPERATORS.map((it) => [it, it]),
    filter.operator,
    (it) => choose({ operator: it }),
  );
  const field = (label, control) => h(".field", h("label", { for: control.id }, label), control);
  return [
    hint(
      "The log records the lowest and highest value in each file. A query opens only the files ",
      "whose range could hold a match, so the less the ranges overlap, the more it skips.",
    ),
    h(".filter", field("Column", columns), field("Test", operators), field("Value", input)),
    result,
  ];
}

/** A value to start with: of a few files' bounds, the one that skips most and still finds a file. */
function tellingValue(column, files) {
  const middle = Math.max(0, (files.length >> 1) - 2);
  const texts = files.slice(middle, middle + 4).flatMap((it) => [it.highWords, it.lowWords]);
  const tried = texts.map((text) => {
    const value =
      text === null || /[…\u{10ffff}]/u.test(text) ? null : KINDS[column.kind].read(text);
    return [
      text,
      value === null ? 0 : files.filter((it) => mustRead(column, it, "=", value)).length,
    ];
  });
  return tried.filter(([, read]) => read).sort((a, b) => a[1] - b[1])[0]?.[0] ?? "";
}

function rangeChart(column, files, text) {
  const { operator } = state.filter;
  const { read, compare, wants } = KINDS[column.kind];
  const value = takesValue(operator) ? read(unquoted(text)) : null;
  const isValid = value !== null || !takesValue(operator);
  const place = scaleOf(column, files, value);
  const judged = files.map((file) => {
    const isUnknown = file.low === null || file.high === null;
    const [left, right] = isUnknown ? [0, 1] : [place(file.low), place(file.high)];
    const isRead = !isValid || mustRead(column, file, operator, value);
    return { ...file, isUnknown, left, right, isRead };
  });
  judged.sort((a, b) => a.isUnknown - b.isUnknown || (a.isUnknown ? 0 : compare(a.low, b.low)));
  const needle = () =>
    value !== null && h("span.needle", { style: { left: percent(place(value)) } });
  const words = (it, side) => (it.hasValues ? (it[side] ?? "not recorded") : "only nulls");
  const row = (it) =>
    h(
      "tr",
      h("th", { scope: "row", title: it.path }, `File ${it.number}`),
      h("td", isValid && (it.isRead ? chip("read", "read") : chip("plain", "skipped"))),
      h("td.stretch", h(".track.range", rangeBar([it]), needle())),
      h("td.value.bound", words(it, "lowWords")),
      h("td.value.bound", words(it, "highWords")),
    );
  const heads = ["File", "Verdict", "Range", "Lowest", "Highest"];
  const isCrowded = judged.length > 12;
  const listing = isCrowded ? judged.toSorted((a, b) => b.isRead - a.isRead) : judged;
  return [
    h("p.verdict", { id: "verdict", role: "status" }, isValid ? verdict(judged) : `Type ${wants}.`),
    caveat(column, operator),
    isCrowded && allRanges(judged, needle()),
    paged(listing, (shown) => dataTable("Ranges", heads, shown.map(row))),
  ];
}

/** One bar that covers these files' ranges. */
function rangeBar(group) {
  const files = group.filter((it) => it.hasValues);
  if (!files.length) return null;
  const look = files.some((it) => it.isRead) ? "read" : "skipped";
  const style = {
    left: percent(Math.min(...files.map((it) => it.left))),
    right: percent(1 - Math.max(...files.map((it) => it.right))),
  };
  return h(`span.span.${files.every((it) => it.isUnknown) ? "unknown" : look}`, { style });
}

function allRanges(files, needle) {
  const each = Math.ceil(files.length / 40);
  const lines = Array.from({ length: Math.ceil(files.length / each) }, (_, at) =>
    h(".line", rangeBar(files.slice(at * each, (at + 1) * each))),
  );
  return [
    h(".ranges", { role: "img", "aria-label": "The files’ ranges, lowest first" }, lines, needle),
    hint(
      each > 1
        ? `A bar covers ${number(each)} files, and is blue if any is read.`
        : "A bar is a file, and is blue if it is read.",
    ),
  ];
}

function verdict(files) {
  const read = files.filter((it) => it.isRead);
  const size = (some) => bytes(some.reduce((sum, it) => sum + it.size, 0));
  const skipped = `Skips ${number(files.length - read.length)} of ${counted(files.length, "file")}`;
  return `${skipped}, and reads ${size(read)} of ${size(files)}.`;
}

function caveat(column, operator) {
  if (column.isPartition) return hint("This is a partition column, so each file holds one value.");
  if (KINDS[column.kind].compare !== compareFloats || !operator.startsWith(">")) return null;
  return hint(
    "A float may be NaN, which is above every number and left out of ranges, so none is ruled out.",
  );
}

/** Places a value between 0 and 1. Text has no distances, so it goes by rank. */
function scaleOf(column, files, value) {
  const isText = KINDS[column.kind].bound === same;
  const plain = (it) => (isText ? it.replace(/\u{10ffff}+$/u, "") : Number(it));
  const known = [...files.flatMap((it) => [it.low, it.high]), value].filter((it) => it !== null);
  const points = known.map(plain).filter((it) => isText || Number.isFinite(it));
  const sorted = [...new Set(points)].sort(isText ? compareText : order);
  if (sorted.length < 2) return () => 0.5;
  const ranks = new Map(sorted.map((it, rank) => [it, rank / (sorted.length - 1)]));
  const share = (it) => (isText ? ranks.get(it) : (it - sorted[0]) / (sorted.at(-1) - sorted[0]));
  return (it) => 0.01 + 0.98 * Math.max(0, Math.min(1, share(plain(it)) || 0));
}
