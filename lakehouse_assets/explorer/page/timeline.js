// The commits in a row. It is built once for a table, and then only the selection moves.

const NATURES = {
  append: "adds rows",
  change: "changes or deletes rows",
  compact: "rearranges files",
  other: "leaves the files alone",
};

let timelineTable = null;

function showTimeline(table) {
  // The slider stays, or a drag would end whenever the versions around it arrive.
  if (table !== timelineTable) {
    const [shown, made] = [byId("timeline").firstChild, table && buildTimeline(table)];
    const slider = made?.querySelector("#scrub");
    if (slider && byId("scrub") && table.name === timelineTable.name) {
      Object.assign(byId("scrub"), { min: slider.min, max: slider.max });
      for (const it of [".strip", ".legend"]) {
        shown.querySelector(it).replaceWith(made.querySelector(it));
      }
    } else fill(byId("timeline"), made);
  }
  timelineTable = table;
  if (!table) return;
  const strip = byId("strip");
  const gap = gapAt(table, state.version);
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
  if (DATA.isLive) {
    const first = Math.max(0, table.oldest - 1);
    return go({ version: Math.max(first, Math.max(first, state.version) + distance) });
  }
  const stops = [...gapsOf(table).map((it) => it.last), ...table.versions.map((it) => it.version)];
  const at = stops.findIndex((version) => version >= state.version) + distance;
  go({ version: stops[Math.max(0, Math.min(at, stops.length - 1))] });
}

function buildTimeline(table) {
  const most = Math.max(1, ...table.versions.map((it) => it.rows ?? 0));
  const gaps = Object.groupBy(gapsOf(table), (it) => it.kind === "omitted-later");
  const stops = [
    ...(gaps.false ?? []).map(gapStop),
    ...table.versions.map((it) => stop(table, it, most)),
    ...(gaps.true ?? []).map(gapStop),
  ];
  const scrub = h("input", {
    id: "scrub",
    type: "range",
    "aria-label": "Go to version",
    min: DATA.isLive ? table.oldest : table.versions[0].version,
    max: table.latest,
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
    (stops.length > 14 || gaps.true !== undefined) && scrub,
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

function gapStop(gap) {
  const { kind, first, last } = gap;
  const names = { omitted: DATA.isLive ? "earlier" : "left out", "omitted-later": "later" };
  const words = names[kind] ?? kind;
  const bead = first === last ? `${last}` : words === "later" ? `≥ ${first}` : `≤ ${last}`;
  const label = `${versionRuns([[first, last]])}, ${words}`;
  const settings = { id: kind, role: "option", "aria-label": label, "aria-selected": false };
  return h(
    ".stop.other.vacuumed",
    { ...settings, onclick: () => go({ version: nearEndOf(gap) }) },
    h(".tower"),
    h(".rail", h("span.bead", bead)),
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
