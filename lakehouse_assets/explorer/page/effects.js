// Beside a change: the file that delivered it, and the rows that it moved in later tables.

function effectsOf(found, version, operation) {
  if (!found) return h("p.hint.busy", "Finding its file, and what it moved…");
  const side = (title, content) =>
    h(".flow", { role: "group", "aria-label": `${title}, version ${version}` }, [
      h("h4", title),
      content,
    ]);
  return h(
    ".effects",
    side("Delivered by", originContent(found.origin ?? found, version, operation)),
    found.moved?.tables?.length !== 0 &&
      side("What it moved", movedContent(found.moved ?? found, version)),
  );
}

function originContent({ fault, isRefresh, rebuilt, sources }, version, operation) {
  if (fault) return hint(`Not known. ${fault}`);
  if (!isRefresh) return hint(`No file: ${operation} wrote it, not a refresh.`);
  const isMatched = sources.some((it) => it.rows.length > 0);
  return [
    rebuilt !== null && version > 0 && hint(`The table was rebuilt in this version. ${rebuilt}`),
    !sources.length && hint("No landed file that bronze still holds led to this refresh."),
    sources
      .toSorted((a, b) => b.rows.length - a.rows.length)
      .map((it) => sourceContent(it, `from-${version}-${it.table}`, isMatched)),
  ];
}

function sourceContent({ table, hasKey, rows, files, count }, list, isMatched) {
  const key = listed(state.key.map(([name]) => name));
  const lead = rows.length
    ? count > 1 && `The refresh took ${counted(count, "row")} with this ${key} from ${table}.`
    : `The refresh ${isMatched ? "also " : ""}took ${counted(count, "file")} from ${table}` +
      (hasKey
        ? `, where no row has this ${key} now.`
        : `, whose rows cannot be matched with it by ${key}.`);
  const likeness = (differs) =>
    differs &&
    (differs.length ? `; it differs from the new row in ${listed(differs)}` : "; the same values");
  const item = ({ place, differs }) => {
    const { file, delivery, ...within } = place;
    const where = Object.entries(within).map(([name, value]) => `${name} ${value}`);
    const detail = rows.length > 0 && [[...where.sort(), `in ${table}`].join(", "), likeness(differs)];
    return h("li", h("code", file ?? `delivery ${delivery}`), " ", h("span.hint", detail));
  };
  const items = rows.length ? rows : files.map((place) => ({ place }));
  return [
    lead && hint(lead),
    pageOf(list, "files", items, 5, (shown) => h("ul.origins", shown.map(item))),
    count > items.length && hint(`These are the first ${number(items.length)}.`),
  ];
}

function movedContent({ fault, tables }, version) {
  if (fault) return hint(`Not known. ${fault}`);
  return tables.map((it, at) => h(".move.flow", moveContent(it, `moved-${version}-${at}`)));
}

function moveContent(move, list) {
  const { table, source, version, pairs } = move;
  const line = (title, text, mark) => [h("p", h("strong", title), " ", mark), hint(text)];
  if (move.fault) return line(table, `Not known. ${move.fault}`);
  if (move.isUnread) return line(table, `It has not read this change from ${source} yet.`);
  const title = versionLink(table, version, `${table}, version ${version}`);
  if (move.isCancelled) return line(title, `It was undone in ${source} before this refresh read it.`);
  if (move.isTooLarge) return line(title, "Too many rows changed to tell which this one moved.");
  const by = listed(move.matchedBy);
  if (!pairs.length) return line(title, by ? `No row with this ${by} changed.` : "No row changed.");
  const which = by
    ? `Its changed rows with this ${by}. `
    : `All its changed rows${move.isAlone ? "" : ": no column tells which this one moved"}. `;
  const mark = !move.isAlone && chip("marked", by ? "with others" : "not sure");
  const [first, last] = move.read;
  const together = 0 < first && first < last && ` It read ${versionRuns([move.read])} at once.`;
  return [
    line(title, [which, sharing(move, by), together], mark),
    pageOf(list, `${table}’s rows`, pairs, 5, (shown) =>
      pairTable(`Moved in ${table}`, move, shown, ["+ added", "− removed"]),
    ),
    move.isCut && hint("These are the first of them. That version lists all its changes."),
  ];
}

/** What else had a part in the difference. */
function sharing({ source, isAlone, otherRows, otherInputs, rebuilt, read }, by) {
  if (isAlone) {
    return by
      ? `No other change to ${source} has those values.`
      : "The refresh took in no other change.";
  }
  const others = `${counted(otherRows, "other row")} of ${source}`;
  const said = [
    otherRows > 0 && `At least ${others}${by && " with those values"} changed too.`,
    otherInputs.length > 0 && `The refresh also took in ${listed(otherInputs)}.`,
    rebuilt !== null && (read[0] ? `It was rebuilt: ${rebuilt}` : "This was its first build."),
  ].filter(Boolean);
  return said.join(" ") || `Others may have had a part in the change to ${source}.`;
}
