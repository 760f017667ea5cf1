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

function rowsPanel(table, entry) {
  return h(
    ".beside",
    card(`Rows at version ${entry.version}`, rowsContent(table, entry)),
    card("What this commit changed", changesContent(entry)),
  );
}

function rowsContent(table, entry) {
  const { sample, version } = entry;
  if (!within(table.readable, version)) {
    return notice(
      "This version was vacuumed",
      "The log still describes it, but files that it needs are gone, so its rows cannot be read. ",
      `Time travel reaches ${versionRuns(table.readable)}.`,
    );
  }
  if (!sample) return hint("Left out: the page has rows for the newest versions only.");
  if (sample.fault) return notice("The rows cannot be read", sample.fault);
  const count = sample.rows.length;
  if (!count)
    return [hint("The table has no rows at this version."), sampleTable("Rows", sample, [])];
  const isNew = newRows(sample, versionAt(table, version - 1)?.sample);
  const rows = sample.rows.map((row, at) =>
    h(
      `tr.${isNew[at] ? "fresh" : ""}`,
      row.map((cell, i) => valueCell(cell, sample.numeric[i])),
    ),
  );
  const total = entry.rows === null ? "" : ` of ${number(entry.rows)}`;
  const whole = count === 1 ? "The only row." : `All ${count} rows.`;
  return [
    hint(
      sample.isWhole ? whole : `A sample of ${count}${total} rows.`,
      isNew.includes(true) && ` Those with a green edge are not in version ${version - 1}.`,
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

function changesContent({ commit, changes }) {
  if (!commit) return hint("The commit has expired, and its changes with it.");
  if (!commit.changesData) return hint("No row changed.");
  if (!changes) return hint("Left out: the page has changes for the newest versions only.");
  if (changes.isVacuumed) {
    return notice("The changes were vacuumed", "The files that held the changed rows are gone.");
  }
  if (changes.fault) return notice("The changes cannot be read", changes.fault);
  if (changes.counts?.length === 0)
    return hint("No row changed: the same rows were written again.");
  const rows = changes.rows.map(([kind, ...cells], at) => {
    const [look, text] = CHANGES[kind] ?? ["plain", kind];
    const old = imageBefore(changes.rows, at);
    const values = cells.map((cell, i) => {
      const element = valueCell(cell, changes.numeric[i + 1]);
      element.classList.toggle("differs", Boolean(old) && old[i + 1] !== cell);
      return element;
    });
    return h(`tr.${look}`, h("td", chip(look, text)), values);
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
  if (!counts) return `The first ${counted(rows.length, "change")} of a large commit.`;
  const verbs = { insert: "inserted", delete: "deleted", update_postimage: "updated" };
  const said = counts.filter(([kind]) => verbs[kind]);
  const total = counts.reduce((sum, [, count]) => sum + count, 0);
  const text = listed(said.map(([kind, count]) => `${counted(count, "row")} ${verbs[kind]}`));
  return `${text}${total > rows.length ? `; these are the first ${rows.length} changes` : ""}.`;
}

function sampleTable(label, { columns, numeric }, rows) {
  const heads = columns.map((name, i) => (numeric[i] ? numberHead(name) : name));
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
