// The first level: a version's rows, and what its commit changed.

const CHANGES = {
  insert: ["added", "+ inserted"],
  delete: ["removed", "− deleted"],
  update_preimage: ["before", "before update"],
  update_postimage: ["marked", "after update"],
};
const SOURCES = {
  feed: "From the change feed that the writer recorded.",
  net: "Found by comparing the files that came and went, so an update shows as a delete and an insert.",
  files: "From the files that came and went, so a row that was only copied can show as both.",
};

function rowsPanel(table, known) {
  const entry = DATA.isLive ? withRows(table, known) : known;
  if (!entry) return PENDING;
  return h(
    ".beside",
    card(`Rows at version ${entry.version}`, rowsContent(table, entry)),
    card("What this commit changed", changesContent(table, entry)),
  );
}

/** The version with its pages of rows and changes, once they are here. */
function withRows(table, entry) {
  const rowsAt = (version, offset) =>
    within(table.readable, version) ? part("rows", table, { version, offset }) : null;
  const { version, commit } = entry;
  const sample = rowsAt(version, offsetOf("rows"));
  const offset = offsetOf("changes");
  const changes = commit?.changesData ? part("changes", table, { version, offset }) : null;
  const earlier = sample?.isWhole ? rowsAt(version - 1, 0) : null;
  return ![sample, changes, earlier].includes(undefined) && { ...entry, sample, changes, earlier };
}

function rowsContent(table, entry) {
  const { sample, version } = entry;
  if (!within(table.readable, version)) {
    return notice(
      "This version was vacuumed",
      "The log still describes it, but files that it needs are gone, so its rows cannot be read. ",
      gapsOf(table).some((it) => it.kind.startsWith("omitted")) && DATA.isLive
        ? "Upkeep shows how far time travel reaches."
        : `Time travel reaches ${versionRuns(table.readable)}.`,
    );
  }
  if (!sample) return hint("Left out: the page has rows for the newest versions only.");
  if (sample.fault) return notice("The rows cannot be read", sample.fault);
  const count = sample.rows.length;
  if (!count)
    return [hint("The table has no rows at this version."), sampleTable("Rows", sample, [])];
  const isNew = newRows(sample, entry.earlier ?? versionAt(table, version - 1)?.sample);
  const rows = sample.rows.map((row, at) =>
    h(`tr.${isNew[at] ? "fresh" : ""}`, rowCells(table, sample, row)),
  );
  const total = entry.rows === null ? "" : ` of ${number(entry.rows)}`;
  const whole = count === 1 ? "The only row." : `All ${count} rows.`;
  return [
    hint(
      sample.isWhole ? whole : DATA.isLive ? "In stored order." : `A sample of ${count}${total} rows.`,
      isNew.includes(true) && ` Those with a green edge are not in version ${version - 1}.`,
      table.key?.length > 0 && " A key leads to its row’s history.",
    ),
    sampleTable("Rows", sample, rows),
  ];
}

/** Only whole tables with the same columns can be compared. */
function newRows(sample, before) {
  if (!sample.isWhole || !before?.isWhole || `${sample.columns}` !== `${before.columns}`) return [];
  const old = before.rows.map((row) => JSON.stringify(row));
  return sample.rows.map((row) => {
    const at = old.indexOf(JSON.stringify(row));
    if (at >= 0) old.splice(at, 1);
    return at < 0;
  });
}

/** A row's cells. On a served page, the first column of the key leads to the row's history. */
function rowCells(table, { columns, numeric }, row) {
  const cells = row.map((cell, i) => valueCell(cell, numeric[i]));
  const places = (table.key ?? []).map((name) => columns.indexOf(name));
  if (places.length && places.every((at) => at >= 0 && !row[at]?.endsWith("…"))) {
    const key = places.map((at) => [columns[at], keyText(row[at])]);
    const cell = cells[places[0]];
    fill(cell, button([...cell.childNodes], () => trace(key), { class: "link" }));
  }
  return cells;
}

function changesContent(table, { commit, changes }) {
  if (!commit && table.isErased) return hint("An erasure’s changes are not shown.");
  if (!commit) return hint("The commit has expired, and its changes with it.");
  if (!commit.changesData) return hint("No row changed.");
  if (!changes) return hint("Left out: the page has changes for the newest versions only.");
  if (changes.isVacuumed) {
    return notice("The changes were vacuumed", "The files that held the changed rows are gone.");
  }
  if (changes.fault) return notice("The changes cannot be read", changes.fault);
  if (changes.counts?.length === 0)
    return hint("No row changed: the same rows were written again.");
  const rows = changes.rows.map((row, at) => {
    const [look, text] = CHANGES[row[0]] ?? ["plain", row[0]];
    const old = imageBefore(changes.rows, at);
    const cells = rowCells(table, changes, row);
    cells.forEach((it, i) => it.classList.toggle("differs", Boolean(old) && old[i] !== row[i]));
    return h(`tr.${look}`, h("td", chip(look, text)), cells.slice(1));
  });
  const onlyAdds = !commit.removed && !commit.marked;
  const heads = { ...changes, columns: ["Change", ...changes.columns.slice(1)] };
  return [
    hint(
      changeCounts(changes),
      " ",
      (changes.source === "feed" || !onlyAdds) && SOURCES[changes.source],
    ),
    sampleTable("Changes", heads, rows),
  ];
}

/** An update's old image, where the first column leaves no doubt about which row that is. */
function imageBefore(rows, at) {
  const alike = rows.filter((row) => row[1] === rows[at][1]).map((row) => row[0]);
  return (
    `${alike}` === "update_preimage,update_postimage" && rows[at][0] === alike[1] && rows[at - 1]
  );
}

function changeCounts({ counts, rows }) {
  if (!counts && DATA.isLive) return "The changes of a large commit, in stored order.";
  if (!counts) return `The first ${counted(rows.length, "change")} of a large commit.`;
  const verbs = { insert: "inserted", delete: "deleted", update_postimage: "updated" };
  const said = counts.filter(([kind]) => verbs[kind]);
  const total = counts.reduce((sum, [, count]) => sum + count, 0);
  const text = listed(said.map(([kind, count]) => `${counted(count, "row")} ${verbs[kind]}`));
  const isCut = total > rows.length && !DATA.isLive;
  return `${text}${isCut ? `; these are the first ${rows.length} changes` : ""}.`;
}

function sampleTable(label, sample, rows) {
  const heads = sample.columns.map((name, i) => (sample.numeric[i] ? numberHead(name) : name));
  const list = label.toLowerCase();
  if (DATA.isLive) return [pager(list, list, sample), dataTable(label, heads, rows)];
  return paged(rows, (shown) => dataTable(label, heads, shown), 10);
}

function valueCell(text, isNumber) {
  const content = text === null ? h("span.null", "null") : text;
  return h(
    `td.value.${isNumber ? "number" : ""}`,
    { title: text?.length > 40 ? text : null },
    content,
  );
}
