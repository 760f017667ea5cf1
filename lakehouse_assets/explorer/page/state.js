// What the reader is looking at. It is kept in the address, so that a view can be passed on.

const DATA = JSON.parse(byId("data").textContent);
const LEVELS = ["rows", "files", "log", "upkeep", ...(DATA.isLive ? ["history"] : [])];
/** Stands for a part of the panel that the server has yet to send. */
const PENDING = Symbol();

const state = {
  table: null,
  version: null,
  level: "rows",
  step: 0,
  filter: { column: null, operator: "=", text: null },
  vacuum: 0,
  key: null,
  offsets: {},
};

const currentTable = () => DATA.tables[state.table];
const indexOf = (name) => (DATA.root ? DATA.tables.findIndex((it) => it.name === name) : -1);

function go(change) {
  const before = { ...state };
  settle(change);
  const isElsewhere = !DATA.tour && before.table !== state.table;
  const isTraced = [before.level, state.level].includes("history");
  const isNewView = isTraced && (before.key !== state.key || before.level !== state.level);
  writeAddress(isElsewhere || isNewView ? "pushState" : "replaceState");
  render();
  if (DATA.isLive) loadTable();
  if (isElsewhere) {
    window.scrollTo(0, 0);
    byId("title").focus();
  }
}

function writeAddress(how) {
  const address = new URLSearchParams();
  if (DATA.tour) address.set("step", state.step + 1);
  else if (DATA.root && currentTable()) address.set("table", currentTable().name);
  // An address with no version follows new commits.
  const isFollowing = DATA.isLive && state.version === currentTable()?.latest;
  if (state.version !== null && !isFollowing) address.set("version", state.version);
  if (state.level !== "rows") address.set("level", state.level);
  if (state.level === "history" && state.key) address.set("key", JSON.stringify(state.key));
  try {
    history[how](null, "", `#${address}`);
  } catch {
    // Browsers refuse when a held key steps too fast. The next step catches up.
  }
}

function settle(change) {
  const viewOf = () => JSON.stringify([state.table, state.level === "history" || state.version]);
  const [view, key] = [viewOf(), state.key];
  if ("table" in change && change.table !== state.table) {
    const filter = { column: null, operator: "=", text: null };
    Object.assign(state, { version: null, filter, vacuum: 0, key: null });
    draft = null;
  }
  Object.assign(state, change);
  const table = currentTable();
  if (!table || table.fault) state.version = null;
  else if (table.versions) {
    state.version = Math.max(0, Math.min(state.version ?? table.latest, table.latest));
  }
  if (viewOf() !== view || state.key !== key) {
    state.offsets = {};
    opened.clear();
  }
}

function readAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  const whole = (name) => (/^\d+$/.test(address.get(name)) ? Number(address.get(name)) : null);
  const named = indexOf(address.get("table"));
  if (DATA.tour) settle(tourView((whole("step") ?? 1) - 1));
  else settle({ table: DATA.root ? (named < 0 ? null : named) : 0, version: null, level: "rows" });
  if (whole("version") !== null) settle({ version: whole("version") });
  if (LEVELS.includes(address.get("level"))) settle({ level: address.get("level") });
  settle({ key: readKey(address.get("key")) });
  draft = null;
}

function readKey(text) {
  try {
    const key = JSON.parse(text).map(([name, value]) => [`${name}`, `${value}`]);
    return key.length ? key : null;
  } catch {
    return null;
  }
}
