// The table as a whole: how far back it reaches, what a vacuum would take, and who reads it.

const STANDINGS = {
  current: ["added", "up to date"],
  behind: ["marked", "behind"],
  lapsed: ["removed", "too far behind"],
  lost: ["removed", "lost its place"],
};

function upkeepPanel(known) {
  const found = DATA.isLive ? part("upkeep", known) : {};
  if (!found) return PENDING;
  if (found.fault) return notice("There is no telling", found.fault);
  const table = { files: [], ...known, ...found };
  return [
    card("How far back time travel reaches", reachContent(table)),
    card("What a vacuum would delete", vacuumContent(table)),
    card("Where each consumer stands", consumersContent(table)),
  ];
}

function reachContent(table) {
  const since = versionAt(table, table.readable.at(-1)?.[0])?.commit;
  const from = since && table.readable.length === 1 ? `, back to ${moment(since.time)}` : "";
  return [
    h("p.verdict", `Time travel reaches ${versionRuns(table.readable)}${from}.`),
    hint("A version can be read as long as the log describes it and all of its files are on disk."),
    reachBar(table, table.readable),
  ];
}

/** Every version from 0 on, by whether it can be read once only `kept` can. */
function reachBar(table, kept) {
  const fateOf = (version) => {
    if (version < table.oldest) return "expired";
    if (!within(table.readable, version)) return "vacuumed";
    return within(kept, version) ? "readable" : "doomed";
  };
  const end = table.latest + 1;
  const cuts = [...table.readable, ...kept].flatMap(([first, last]) => [first, last + 1]);
  const edges = [...new Set([0, table.oldest, end, ...cuts])].sort(order);
  const parts = edges.slice(1).map((edge, at) => [edges[at], edge - 1, fateOf(edges[at])]);
  const names = {
    expired: {
      erased: "not shown: rows were erased",
      damaged: "in doubt: the log is damaged",
      expired: "expired from the log",
    }[lossOf(table)],
    vacuumed: "vacuumed",
    doomed: "would be lost",
    readable: "can be read",
  };
  const part = ([first, last, fate]) => {
    const text = first === last ? `${first}` : `${first}–${last}`;
    return h(`span.${fate}`, { style: { flexGrow: last + 1 - first }, title: names[fate] }, text);
  };
  const label = parts.map(
    ([first, last, fate]) => `${versionRuns([[first, last]])}: ${names[fate]}`,
  );
  const used = Object.entries(names).filter(([fate]) => parts.some((it) => it[2] === fate));
  return [
    h(".reach", { role: "img", "aria-label": label.join("; ") }, parts.map(part)),
    legend(used.map(([fate, name]) => [`swatch.${fate}`, name])),
  ];
}

function vacuumContent(table) {
  const plan = table.vacuums[state.vacuum];
  const own = table.vacuums[0].retain;
  const options = [
    own ? `Keep ${own}, as the table says` : "As the table says",
    "Keep no history (forced)",
  ];
  const choice = (text, vacuum) =>
    button(text, () => go({ vacuum }), {
      id: `vacuum${vacuum}`,
      "aria-pressed": vacuum === state.vacuum,
    });
  const opening = [
    hint(
      "A vacuum deletes the files that no recent version needs. This is a dry run: nothing was deleted.",
    ),
    h(".choices", { role: "group", "aria-label": "Retention" }, options.map(choice)),
  ];
  if (plan.fault) return [opening, notice("There is no telling", plan.fault)];
  const holds = plan.holds.map((reason) => h("p", chip("marked", "hold"), reason));
  if (!plan.count) return [opening, h("p.verdict", "It would delete nothing."), holds];
  const numbers = new Map(table.files.map((it) => [it.path, it.number]));
  const row = ([path, size, role]) =>
    h(
      "tr",
      h("td", role, numbers.has(path) && h("span.hint", ` (File ${numbers.get(path)})`)),
      h("td.number", bytes(size)),
      h("td.path.stretch", { title: path }, path),
    );
  const heads = ["What it is", numberHead("Size"), "Path"];
  const lacking = plan.count - plan.files.length;
  return [
    opening,
    h(
      "p.verdict",
      `It would delete ${counted(plan.count, "file")}, ${bytes(plan.size)} of the folder’s `,
      `${bytes(plan.storedSize)}. Time travel would then reach ${versionRuns(plan.readable)}.`,
    ),
    holds,
    reachBar(table, plan.readable),
    paged(plan.files, (shown) => dataTable("Files to delete", heads, shown.map(row)), 8),
    lacking > 0 && hint(`Left out: ${counted(lacking, "more file")}.`),
  ];
}

function consumersContent(table) {
  const { each, fault } = table.consumers;
  if (fault) return notice("There is no telling", fault);
  if (!each.length) return hint("No table of a pipeline has recorded that it reads this one.");
  const { latest } = table;
  const row = ({ name, version, standing, reason }) => {
    const index = indexOf(name);
    const width = percent(Math.min(1, (version + 1) / (latest + 1)));
    const bar = h(".track", h("span.fill.kept", { style: { width } }));
    return h(
      "tr",
      h(
        "th",
        { scope: "row" },
        index < 0 ? name : button(name, () => go({ table: index }), { class: "link" }),
      ),
      h("td", chip(...STANDINGS[standing])),
      h("td", h(".measure", bar, h("span", `${version} of ${latest}`))),
      h("td.wraps.reason", reason),
    );
  };
  return [
    hint(
      "A consumer is a table that is refreshed from this one. A vacuum keeps what it has yet to read.",
    ),
    paged(each, (shown) =>
      dataTable("Consumers", ["Table", "Standing", "Version read", "Why"], shown.map(row)),
    ),
  ];
}
