// Each file's range in one column, against a filter that the reader chooses.

function skippingContent(table, entry, live) {
  const { filters } = table.definitions[entry.definition];
  if (!filters.length) return hint("No column here has a type for which files record a range.");
  const { filter } = state;
  const [name, index] = filters.find(([it]) => it === filter.column) ?? filters[0];
  const column = table.ranges[index];
  const files = column.fault ? [] : live.map((it) => ({ ...it.file, ...rangeOf(column, it.index) }));
  const result = h("div");
  const input = h("input", { id: "value", type: "text", spellcheck: false, autocomplete: "off" });
  const isChosen = filter.column === name && filter.text !== null;
  input.value = isChosen ? filter.text : (files[files.length >> 1]?.lowWords ?? "");
  input.disabled = !takesValue(filter.operator);
  const draw = () => fill(result, column.fault ? hint(column.fault) : rangeChart(column, files, input.value));
  input.addEventListener("input", () => {
    state.filter = { ...state.filter, column: name, text: input.value };
    draw();
  });
  draw();
  const choose = (change) => go({ filter: { ...state.filter, ...change } });
  const columns = select("column", filters.map(([it]) => [it, it]), name, (it) =>
    choose({ column: it, text: null }),
  );
  const operators = select("operator", OPERATORS.map((it) => [it, it]), filter.operator, (it) =>
    choose({ operator: it }),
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

function rangeChart(column, files, text) {
  const { operator } = state.filter;
  const kind = KINDS[column.kind];
  const value = takesValue(operator) ? kind.read(text) : null;
  const isValid = value !== null || !takesValue(operator);
  const judged = files.map((it) => ({ ...it, isRead: !isValid || mustRead(column, it, operator, value) }));
  const isUnknown = (it) => it.low === null || it.high === null;
  judged.sort((a, b) => isUnknown(a) - isUnknown(b) || (isUnknown(a) ? 0 : kind.compare(a.low, b.low)));
  const place = scaleOf(column, judged, value);
  const needle = () => value !== null && h("span.needle", { style: { left: percent(place(value)) } });
  const span = (it) => {
    const [left, right] = isUnknown(it) ? [0, 1] : [place(it.low), place(it.high)];
    const look = isUnknown(it) ? "unknown" : it.isRead ? "read" : "skipped";
    const style = { left: percent(left), right: percent(1 - right) };
    return it.hasValues ? h(`span.span.${look}`, { style }) : null;
  };
  const words = (it, side) => (it.hasValues ? (it[side] ?? "not recorded") : "only nulls");
  const row = (it) =>
    h(
      "tr",
      h("th", { scope: "row", title: it.path }, `File ${it.number}`),
      h("td", isValid && (it.isRead ? chip("read", "read") : chip("plain", "skipped"))),
      h("td.stretch", h(".track.range", span(it), needle())),
      h("td.value.bound", words(it, "lowWords")),
      h("td.value.bound", words(it, "highWords")),
    );
  const heads = ["File", "Verdict", "Range", "Lowest", "Highest"];
  const stride = Math.ceil(judged.length / 100);
  const picture = judged.filter((_, at) => at % stride === 0).map((it) => h(".line", span(it)));
  return [
    h("p.verdict", { id: "verdict", role: "status" }, isValid ? verdict(judged) : `Type ${kind.wants}.`),
    caveat(column, operator),
    judged.length > 12 && [
      h(".ranges", { role: "img", "aria-label": "The files’ ranges, lowest first" }, picture, needle()),
      hint(stride > 1 ? `One line for every ${stride} files` : "One line for each file", ", lowest first."),
    ],
    paged(judged, (shown) => dataTable("Ranges", heads, shown.map(row)), 12),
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
  return hint("A float may be NaN, which is above every number and left out of ranges, so none is ruled out.");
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
