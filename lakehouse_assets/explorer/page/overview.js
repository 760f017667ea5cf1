// The lakehouse's tables, side by side.

const TILES = 48;

function overviewPanel() {
  const total = DATA.tables.length;
  if (!total) return notice("No tables yet", "They will appear here as they are made.");
  const [first, pageSize] = [offsetOf("tables"), DATA.isLive ? TILES : total];
  const schemas = new Map();
  DATA.tables.slice(first, first + pageSize).forEach((table, at) => {
    const schema = table.name.split(".")[0];
    const known = DATA.isLive ? { name: table.name, ...part("tile", table) } : table;
    schemas.set(schema, [...(schemas.get(schema) ?? []), tableTile(known, first + at)]);
  });
  const more = DATA.tablesLeftOut;
  return [
    [...schemas].map(([name, tiles]) => h("section.schema", h("h2", name), h(".tiles", tiles))),
    pager("tables", "tables", { total, pageSize }),
    legend(
      Object.entries(NATURES).map(([nature, text]) => [`dot.${nature}`, `a commit that ${text}`]),
    ),
    more > 0 && notice("Left out", `${counted(more, "more table")}. Explore them by name.`),
  ];
}

function tableTile(table, index) {
  const open = (event) => {
    event.preventDefault();
    go({ table: index });
  };
  const address = `#${new URLSearchParams({ table: table.name })}`;
  const title = h("h3", h("a", { href: address, onclick: open }, table.name));
  if (table.fault) {
    return h(".card.tile", title, chip("removed", "cannot be read"), hint(table.fault));
  }
  if (!table.versions) return h(".card.tile", title, h("p.hint.busy", "Reading…"));
  const latest = latestOf(table);
  const readers = table.consumers.each ?? [];
  const behind = readers.filter((it) => it.standing !== "current").length;
  const dots = table.versions.slice(-24).map((it) => h(`span.dot.${natureOf(it)}`));
  return h(
    ".card.tile",
    title,
    h("p.figure", latest.rows === null ? "Rows not counted" : counted(latest.rows, "row")),
    h("p", `${counted(latest.files, "file")}, ${bytes(latest.size)}, at version ${latest.version}`),
    h(".dots", { "aria-hidden": true }, dots),
    latest.commit && hint(`Last commit ${moment(latest.commit.time).replace(/:\d\d UTC/, " UTC")}`),
    readers.length > 0 && hint(`Read by ${listed(readers.map((it) => it.name))}`),
    behind > 0 && chip("marked", `${counted(behind, "consumer")} behind`),
  );
}
