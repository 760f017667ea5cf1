// The lakehouse's tables, side by side.

function overviewPanel() {
  const schemas = new Map();
  DATA.tables.forEach((table, index) => {
    const schema = table.name.split(".")[0];
    schemas.set(schema, [...(schemas.get(schema) ?? []), tableTile(table, index)]);
  });
  const more = DATA.tablesLeftOut;
  return [
    [...schemas].map(([name, tiles]) => h("section.schema", h("h2", name), h(".tiles", tiles))),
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
