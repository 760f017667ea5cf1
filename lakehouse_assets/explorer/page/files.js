// The second level: the Parquet files behind a version.

const FATES = { added: "+ added", marked: "rows hidden", removed: "− removed", kept: "live" };

function filesPanel(table, entry) {
  if (!DATA.isLive) return filesContent(table, entry);
  const found = part("files", table, { version: entry.version, column: state.filter.column });
  if (!found) return PENDING;
  if (found.fault) return notice("The files cannot be listed", found.fault);
  const definitions = table.definitions.map((it) => ({ ...it, filters: found.filters }));
  return filesContent({ ...table, ...found, definitions }, entry);
}

function filesContent(table, entry) {
  const files = filesAt(table, entry.version);
  const live = files.filter((it) => it.fate !== "removed");
  const lacking = entry.files - live.length;
  const cards = [
    card(`Files at version ${entry.version}`, fileList(table, entry, files)),
    live.length > 0 && card("What a filter would skip", skippingContent(table, entry, live)),
  ];
  // A step of the tour that is about a filter shows that first.
  if (DATA.tour?.[state.step].filter.column) cards.reverse();
  return [
    lacking > 0 &&
      notice(
        `${number(lacking)} of this version’s ${counted(entry.files, "file")} are left out`,
        `The lists, counts and pictures below are of the other ${number(live.length)}.`,
      ),
    cards,
    live.length > 7 && card("File sizes", sizeHistogram(live.map((it) => it.file.size))),
  ];
}

function fileList(table, entry, files) {
  if (!files.length)
    return hint(entry.files ? "None is on the page." : "This version has no files.");
  const fates = Object.keys(FATES);
  const sorted = files.toSorted(
    (a, b) => fates.indexOf(a.fate) - fates.indexOf(b.fate) || a.file.number - b.file.number,
  );
  const largest = files.reduce((most, it) => Math.max(most, it.file.size), 1);
  const lives = new Map(files.map((it) => [it.file.number, []]));
  for (const file of table.files) lives.get(file.number)?.push(file);
  const heads = ["File", "Status", "Size", numberHead("Rows"), "Live in versions", "Path"];
  const row = ({ file, fate, isUnhidden }) =>
    h(
      `tr.file.${fate}`,
      h("th", { scope: "row" }, `File ${file.number}`),
      h(
        "td",
        chip(fate, isUnhidden ? "rows back" : FATES[fate]),
        file.isGone && chip("gone", "vacuumed"),
      ),
      h("td", h(".measure", sizeBar(file, fate, largest), h("span", bytes(file.size)))),
      h("td.number", rowsOf(file)),
      h("td", lifeBar(table, entry.version, lives.get(file.number))),
      h("td.path", { title: file.path }, file.path),
    );
  return [
    hint(
      "A version is a list of Parquet files. A file is never edited: a commit adds files, and ",
      "removes others from the list. A removed file stays on disk, for time travel, until a vacuum.",
    ),
    paged(sorted, (shown) => dataTable("Files", heads, shown.map(row))),
    files.some((it) => it.file.hidden) &&
      legend([
        [
          "swatch.hidden",
          "rows that a deletion vector hides: still in the file, but not in the table",
        ],
      ]),
  ];
}

function rowsOf({ rows, hidden }) {
  const live = rows === null ? "unknown" : number(rows - (hidden ?? 0));
  return [live, hidden > 0 && h("span.hint", ` + ${number(hidden)} hidden`)];
}

function sizeBar({ size, rows, hidden }, fate, largest) {
  const dead =
    hidden && rows ? h("span.hidden", { style: { width: percent(hidden / rows) } }) : null;
  return h(".track", h(`span.fill.${fate}`, { style: { width: percent(size / largest) } }, dead));
}

function lifeBar(table, version, lives) {
  const [first, last] = [table.versions[0].version, latestOf(table).version];
  const place = (at) => (Math.max(at, first) - first) / (last + 1 - first);
  const runs = [];
  for (const { start, end } of lives) {
    if (runs.at(-1)?.[1] === start) runs.at(-1)[1] = end;
    else runs.push([start, end]);
  }
  const spans = runs.map(([start, end]) => {
    const style = { left: percent(place(start)), right: percent(1 - place(end ?? last + 1)) };
    return h("span.span", { style });
  });
  const words = runs.map(([start, end]) => {
    const known = DATA.isLive ? first : table.oldest;
    const from = start < known ? `≤${known}` : `${start}`;
    if (end === null) return last < table.latest ? `${from}–≥${last}` : `since ${from}`;
    return end - 1 === start ? `${start}` : `${from}–${end - 1}`;
  });
  const now = h("span.needle", { style: { left: percent(place(version + 0.5)) } });
  return h(".measure", h(".track.thin", spans, now), h("span", words.slice(-3).join(", ")));
}

function sizeHistogram(sizes) {
  const edges = [0, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];
  const counts = edges.map(() => 0);
  for (const size of sizes) counts[edges.findLastIndex((edge) => size >= edge)]++;
  const edgeName = (edge) => bytes(edge).replace(".0", "");
  const columns = counts.map((count, at) =>
    h(
      "li",
      h("span", count ? number(count) : ""),
      h("span.column", {
        style: { height: `${count && 2 + (80 * count) / Math.max(...counts)}px` },
      }),
      h("span.hint", at ? `${edgeName(edges[at])}+` : "< 1 kB"),
    ),
  );
  const median = sizes.toSorted((a, b) => a - b)[sizes.length >> 1];
  return [
    hint(
      `The median is ${bytes(median)}. Each file costs a request to read, so many small ones `,
      "are slow. OPTIMIZE packs them into fewer.",
    ),
    h("ul.histogram", { "aria-label": "Number of files by size" }, columns),
  ];
}
