// The commits in a row. It is built once for a table, and then only the selection moves.

const NATURES = {
  append: "adds rows",
  change: "changes or deletes rows",
  compact: "rearranges files",
  other: "leaves the files alone",
};

let timelineTable = null;

function showTimeline(table) {
  if (table !== timelineTable) fill(byId("timeline"), table && buildTimeline(table));
  timelineTable = table;
  if (!table) return;
  const strip = byId("strip");
  const gap = gapsOf(table).find((it) => state.version <= it.last);
  const chosen = byId(gap ? gap.kind : `v${state.version}`);
  strip.querySelector("[aria-selected=true]")?.setAttribute("aria-selected", false);
  chosen.setAttribute("aria-selected", true);
  strip.setAttribute("aria-activedescendant", chosen.id);
  const [left, room] = [chosen.offsetLeft - strip.scrollLeft, chosen.offsetWidth];
  if (left < room || left > strip.clientWidth - 2 * room) {
    strip.scrollLeft = chosen.offsetLeft - (strip.clientWidth - room) / 2;
  }
  byId("earlier").setAttribute("aria-disabled", !chosen.previousSibling);
  byId("later").setAttribute("aria-disabled", !chosen.nextSibling);
  if (byId("scrub")) byId("scrub").value = state.version;
}

/** Moves along the timeline, on which a gap is one stop. */
function stepBy(distance) {
  const table = currentTable();
  const stops = [...gapsOf(table).map((it) => it.last), ...table.versions.map((it) => it.version)];
  const at = stops.findIndex((version) => version >= state.version) + distance;
  go({ version: stops[Math.max(0, Math.min(at, stops.length - 1))] });
}

function buildTimeline(table) {
  const most = Math.max(1, ...table.versions.map((it) => it.rows ?? 0));
  const stops = [
    ...gapsOf(table).map(gapStop),
    ...table.versions.map((it) => stop(table, it, most)),
  ];
  const scrub = h("input", {
    id: "scrub",
    type: "range",
    "aria-label": "Go to version",
    min: table.versions[0].version,
    max: latestOf(table).version,
    oninput: () => go({ version: Number(scrub.value) }),
  });
  return h(
    "section.card.timeline",
    { "aria-label": "Timeline" },
    h(
      ".timeline-head",
      h("h2", "Timeline"),
      hint(
        "Each commit makes a version. ",
        DATA.tour ? "Pick one to look back." : "Pick one, or step with ← and →.",
      ),
      button("← Earlier", () => stepBy(-1), { id: "earlier" }),
      button("Later →", () => stepBy(1), { id: "later" }),
    ),
    h(".strip", { id: "strip", role: "listbox", tabindex: 0, "aria-label": "Versions" }, stops),
    stops.length > 14 && scrub,
    timelineLegend(table),
  );
}

function stop(table, entry, most) {
  const { version, rows, checkpoint, redefined } = entry;
  const isVacuumed = !within(table.readable, version);
  const name = [
    `Version ${version}`,
    operationOf(entry),
    rows !== null && counted(rows, "row"),
    checkpoint && "checkpoint",
    redefined?.length && "definition changed",
    isVacuumed && "vacuumed",
  ];
  const label = name.filter(Boolean).join(", ");
  const settings = { id: `v${version}`, role: "option", "aria-label": label, title: label };
  return h(
    `.stop.${natureOf(entry)}.${isVacuumed ? "vacuumed" : ""}`,
    { ...settings, "aria-selected": false, onclick: () => go({ version }) },
    h(".tower", h("span", { style: { height: percent((rows ?? 0) / most) } })),
    h(
      ".rail",
      h("span.bead", `${version}`),
      checkpoint && h("span.flag.checkpoint"),
      redefined?.length > 0 && h("span.flag.redefined"),
    ),
    h(".operation", operationOf(entry)),
  );
}

function gapStop({ kind, first, last }) {
  const words = kind === "omitted" ? "left out" : kind;
  const label = `${versionRuns([[first, last]])}, ${words}`;
  const settings = { id: kind, role: "option", "aria-label": label, "aria-selected": false };
  return h(
    ".stop.other.vacuumed",
    { ...settings, onclick: () => go({ version: last }) },
    h(".tower"),
    h(".rail", h("span.bead", first === last ? `${last}` : `≤ ${last}`)),
    h(".operation", words),
  );
}

function timelineLegend({ versions, readable }) {
  const keys = [
    ...Object.entries(NATURES).map(([nature, text]) => [
      versions.some((it) => natureOf(it) === nature),
      `dot.${nature}`,
      text,
    ]),
    [versions.some((it) => it.rows), "swatch.tall", "row count"],
    [versions.some((it) => it.checkpoint), "flag.checkpoint", "checkpoint"],
    [versions.some((it) => it.redefined?.length), "flag.redefined", "schema or settings changed"],
    [versions.some((it) => !within(readable, it.version)), "dot.vacuumed", "vacuumed"],
  ];
  return legend(keys.filter(([isUsed]) => isUsed).map((key) => key.slice(1)));
}

function legend(keys) {
  const items = keys.map(([look, text]) => h("li", h(`span.${look}`), text));
  return h("ul.legend", { "aria-label": "Legend" }, items);
}
