// The third level: the commit as the log holds it, and the definition that is in force.

const ACTIONS = new Map([
  ["commitInfo", "Says what was done, when and by whom."],
  ["protocol", "What a reader and a writer must understand to use the table."],
  ["metaData", "The table’s schema, partitioning and properties."],
  ["add", "Puts a file in the table, with its statistics."],
  ["remove", "Takes a file out of the table. It stays on disk."],
  ["cdc", "Names a file of changed rows, for the change feed."],
  ["txn", "How far a writer has got, so that a retry does nothing twice."],
  ["domainMetadata", "A feature’s own settings, such as the clustering columns."],
]);
const LOOKS = new Map([
  ["add", "added"],
  ["remove", "removed"],
]);

function logPanel(table, entry) {
  const { commit, checkpoint, version } = entry;
  const isAsked = DATA.isLive && commit;
  const log = isAsked ? part("log", table, { version, offset: offsetOf("log") }) : entry.log;
  if (isAsked && !log) return PENDING;
  const stated = commit ? [...commit.parameters, ...commit.metrics] : [];
  return h(
    ".split",
    card("The commit’s JSON", rawContent(table, entry, log)),
    h(
      ".stack",
      checkpoint &&
        card(
          "Checkpoint",
          hint(
            "The whole table’s state at this version. A reader starts here, not from version 0.",
          ),
          pageOf("checkpoint", "checkpoint files", checkpoint, 10, (names) =>
            names.map((name) => h("p", h("code", name))),
          ),
        ),
      stated.length > 0 &&
        card("Parameters and metrics", pageOf("stated", "parameters", stated, 30, pairs)),
      definitionCards(table.definitions[entry.definition]),
    ),
  );
}

function rawContent(table, { version, commit }, log) {
  if (!commit && table.isErased) return hint("An erasure’s commit is not shown.");
  if (!commit) return hint("This commit’s file has expired from the log.");
  const counts = listed(commit.actions.map(([kind, count]) => `${number(count)} ${kind}`));
  const path = h("code", `_delta_log/${`${version}`.padStart(20, "0")}.json`);
  const opening = hint(path, ` has one action on each line: ${counts}.`);
  if (!log) return [opening, hint("Left out: the page has the JSON of the newest versions only.")];
  if (log.fault) return [opening, notice("It cannot be read", log.fault)];
  const actions = log.lines.map(([kind, line], at) =>
    h(
      "details.action",
      { open: log.lines.findIndex(([other]) => other === kind) === at ? "" : null },
      h("summary", chip(LOOKS.get(kind) ?? "plain", kind), ACTIONS.get(kind)),
      h("pre", indented(line)),
    ),
  );
  return [
    opening,
    DATA.isLive && pager("log", "actions", log),
    actions,
    log.leftOut > 0 && hint(`Left out: ${counted(log.leftOut, "more action")}.`),
  ];
}

/** Lays JSON out token by token. Parsing it would round its long numbers. */
function indented(line) {
  const tokens = line.match(/"(?:[^"\\]|\\.)*"?|\{\}|\[\]|[{}[\],:]|[^\s"{}[\],:]+/gs) ?? [];
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, 20)))}`;
  return tokens.map((token, at) => {
    if (token === "{" || token === "[") return (depth++, token + newLine());
    if (token === "}" || token === "]") return (depth--, newLine() + token);
    if (token === ",") return token + newLine();
    if (token === ":") return ": ";
    if (tokens[at + 1] === ":") return h("span.key", token);
    return token.startsWith('"') ? token : h("span.literal", token);
  });
}

function definitionCards(definition) {
  const { columns, columnCount, partitionBy, clusterBy, properties, features } = definition;
  const row = ({ name, type, nullable, stored }) =>
    h(
      "tr",
      h("td.value", { title: stored === name ? null : `Stored as ${stored}` }, name),
      h(
        "td.wraps",
        type,
        !nullable && chip("plain", "not null"),
        partitionBy.includes(name) && chip("meta", "partition"),
        clusterBy.includes(name) && chip("meta", "clustering"),
      ),
    );
  const protocol = [
    ["reader version", definition.reader],
    ["writer version", definition.writer],
    ["features", features.join(", ") || "none named"],
  ];
  return [
    card(
      "Schema",
      paged(columns, (shown) => dataTable("Columns", ["Column", "Type"], shown.map(row)), 64),
      columnCount > columns.length &&
        hint(`Left out: ${counted(columnCount - columns.length, "column")}.`),
    ),
    card("Protocol", pairs(protocol)),
    card(
      "Properties",
      properties.length
        ? pageOf("properties", "properties", properties, 30, pairs)
        : hint("None is set."),
    ),
  ];
}
