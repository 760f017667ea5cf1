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
    side("What it moved", movedContent(found.moved ?? found, version)),
  );
}

function originContent({ fault, isRefresh, rebuilt, sources }, version, operation) {
  if (fault) return hint(`Not known. ${fault}`);
  if (!isRefresh) return hint(`No file: ${operation} wrote it, not a refresh.`);
  const isMatched = sources.some((it) => it.rows.length > 0);
  return [
    rebuilt !== null && hint(`The table was built anew in this version. ${rebuilt}`),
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
        : `, which has no ${key} to find the row by.`);
  const likeness = (differs) =>
    differs && (differs.length ? `; other values in ${listed(differs)}` : "; the same values");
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
  if (!tables.length) return hint("No table of a pipeline has recorded that it reads this one.");
  return tables.map((it, at) => h(".move.flow", moveContent(it, `moved-${version}-${at}`)));
}

function moveContent(move, list) {
  const { table, source, version, pairs } = move;
  const line = (title, ...text) => h("p", h("strong", title), " ", h("span.hint", text));
  if (move.fault) return line(table, `Not known. ${move.fault}`);
  if (move.isUnread) return line(table, `has not read this from ${source} yet.`);
  const title = versionLink(table, version, `${table}, version ${version}`);
  if (move.isCancelled) return line(title, `It was undone in ${source} before this refresh read it.`);
  if (move.isTooLarge) return line(title, "Too many rows changed to tell which this one moved.");
  const by = listed(move.matchedBy);
  if (!pairs.length) return line(title, by ? `No row with this ${by} changed.` : "No row changed.");
  const isSure = move.isAlone || by;
  return [
    line(
      title,
      !move.isAlone && [chip("marked", isSure ? "with others" : "not sure"), " "],
      by ? `The changed rows with this ${by}. ` : "All the rows that changed. ",
      sharing(move, by),
    ),
    pageOf(list, `${table}’s rows`, pairs, 5, (shown) =>
      pairTable(`Moved in ${table}`, move, shown, ["after", "before"]),
    ),
    move.isCut && hint("These are the first of them. That version lists all its changes."),
  ];
}

/** What else had a part in the difference. */
function sharing({ source, isAlone, otherRows, otherInputs, rebuilt, read }, by) {
  if (isAlone) {
    return by
      ? `No other changed row of ${source} has the same.`
      : "The refresh took in no other change.";
  }
  const others = `${counted(otherRows, "other row")} of ${source}`;
  const said = [
    otherRows > 0 && `At least ${others}${by && " with the same"} changed too.`,
    otherInputs.length > 0 && `The refresh also took in ${listed(otherInputs)}.`,
    rebuilt && (read[0] === 0 ? "This was the table’s first build." : `It was rebuilt: ${rebuilt}`),
  ].filter(Boolean);
  return said.join(" ") || `Other rows had a part in the change to ${source}.`;
}
