// What the reader is looking at. It is kept in the address, so that a view can be passed on.

const DATA = JSON.parse(byId("data").textContent);
const LEVELS = ["rows", "files", "log", "upkeep"];

const state = {
  table: null,
  version: null,
  level: "rows",
  step: 0,
  filter: { column: null, operator: "=", text: null },
  vacuum: 0,
};

const currentTable = () => DATA.tables[state.table];

function go(change) {
  const before = { ...state };
  settle(change);
  const address = new URLSearchParams();
  if (DATA.tour) address.set("step", state.step + 1);
  else if (DATA.root && currentTable()) address.set("table", currentTable().name);
  if (state.version !== null) address.set("version", state.version);
  if (state.level !== "rows") address.set("level", state.level);
  const isElsewhere = !DATA.tour && before.table !== state.table;
  try {
    history[isElsewhere ? "pushState" : "replaceState"](null, "", `#${address}`);
  } catch {
    // Browsers refuse when a held key steps too fast. The next step catches up.
  }
  render();
  if (isElsewhere) {
    window.scrollTo(0, 0);
    byId("title").focus();
  }
}

function settle(change) {
  if ("table" in change && change.table !== state.table) {
    const filter = { column: null, operator: "=", text: null };
    Object.assign(state, { version: null, filter, vacuum: 0 });
  }
  Object.assign(state, change);
  const table = currentTable();
  if (!table || table.fault) {
    state.version = null;
    return;
  }
  const latest = latestOf(table).version;
  state.version = Math.max(0, Math.min(state.version ?? latest, latest));
}

function readAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  const whole = (name) => (/^\d+$/.test(address.get(name)) ? Number(address.get(name)) : null);
  const named = DATA.tables.findIndex((table) => table.name === address.get("table"));
  if (DATA.tour) settle(tourView((whole("step") ?? 1) - 1));
  else settle({ table: DATA.root ? (named < 0 ? null : named) : 0, version: null, level: "rows" });
  if (whole("version") !== null) settle({ version: whole("version") });
  if (LEVELS.includes(address.get("level"))) settle({ level: address.get("level") });
}
