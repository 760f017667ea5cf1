// The chosen version at a glance: what happened, who did it, and what it left.

function commitCard(table, entry) {
  const { commit, version } = entry;
  const before = versionAt(table, version - 1) ?? (version === 0 && { rows: 0, files: 0, size: 0 });
  const isVacuumed = !within(table.readable, version);
  const changes = (entry.redefined ?? []).map(([topic, text]) =>
    h("li", chip("meta", topic), text),
  );
  const predicate = commit?.parameters.find(([name]) => name === "predicate")?.[1];
  return h(
    "section.card.commit",
    { "aria-label": "This version" },
    h(
      ".story",
      h(
        "h2",
        `Version ${version} `,
        chip(natureOf(entry), operationOf(entry)),
        version === table.latest && chip("plain", "latest"),
        entry.checkpoint && chip("plain", "checkpoint"),
        isVacuumed && chip("removed", "vacuumed"),
      ),
      commit && hint(byline(commit)),
      h("p", whatHappened(table, entry)),
      predicate && predicate !== "[]" && h("p", "Where ", h("code", predicate)),
      commit?.message && h("blockquote", commit.message),
      changes.length > 0 &&
        pageOf("redefined", "definition changes", changes, 10, (shown) => h("ul.changes", shown)),
    ),
    h(
      "dl.figures",
      figure("Rows", entry.rows, before?.rows, number),
      figure("Files", entry.files, before?.files, number),
      figure("Size", entry.size, before?.size, bytes),
    ),
  );
}

function byline({ time, statedTime, user, engine }) {
  const who = user && engine ? `${user}, with ${engine}` : (user ?? engine ?? "an unnamed writer");
  // Copying a table gives its commit files new times.
  const differs = statedTime !== null && Math.abs(statedTime - time) > 60_000;
  const note = differs ? ` Time travel goes by its file’s time, ${moment(time)}.` : "";
  return `${moment(differs ? statedTime : time)}, by ${who}.${note}`;
}

function whatHappened(table, { commit, version }) {
  if (!commit && table.isErased) return "An erasure ended here. Its commit is not shown.";
  if (!commit)
    return "This version’s commit has expired from the log. A checkpoint holds its files.";
  const { added, removed, marked, restated, changesData } = commit;
  const did = [
    added && `added ${counted(added, "file")}`,
    removed && `removed ${counted(removed, "file")}`,
    marked && `changed which rows are hidden in ${counted(marked, "file")}`,
    restated && `described ${counted(restated, "file")} again`,
  ].filter(Boolean);
  if (version === 0) return `This commit ${listed(["created the table", ...did])}.`;
  if (!did.length) return "This commit touched no data file, so the rows are as they were.";
  if (!changesData) return `This commit ${listed(did)}. The rows are the same.`;
  return `This commit ${listed(did)}.`;
}

function figure(name, value, before, inWords) {
  const change = value === null || before == null ? 0 : value - before;
  const signed = change ? `${change > 0 ? "+" : "−"}${inWords(Math.abs(change))}` : "";
  const shown = value === null ? "unknown" : inWords(value);
  return h("div", h("dt", name), h("dd.figure", shown), h("dd.hint", signed));
}

function gapCard(table) {
  const { kind, first, last } = gapAt(table, state.version);
  const which = versionRuns([[first, last]]);
  if (kind === "erased") {
    return notice("Erased", `Rows were erased from this table, so nothing of ${which} is shown.`);
  }
  if (kind === "omitted") {
    const text = `The log has ${which}, but the page leaves them out to stay small.`;
    return notice("Left out", `${text} DESCRIBE HISTORY, in lakehouse sql, lists every commit.`);
  }
  if (kind === "damaged")
    return notice("Damaged", `The log cannot be followed through ${which}. `, table.damage);
  return notice(
    "Expired",
    `The log no longer has what it takes to rebuild ${which}, so time travel cannot go there. `,
    `It now starts from the checkpoint at version ${table.oldest}.`,
  );
}
