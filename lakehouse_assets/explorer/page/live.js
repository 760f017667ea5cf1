// A served page: asking the server for the parts in view, and following new commits.

const MOST_IN_FLIGHT = 3;
/** By address: the answer, and the stamp that its table had when it was asked for. */
const answers = new Map();
const inFlight = new Set();
let wanted = new Map();
let isOffline = false;

async function request(address, options) {
  try {
    return await (await fetch(address, options)).json();
  } catch {
    return { fault: "The explorer’s server does not answer.", isOffline: true };
  }
}

const addressOf = (path, params) =>
  `${path}?${new URLSearchParams(Object.entries(params).filter(([, it]) => it != null))}`;
const ask = (path, params = {}) => request(addressOf(path, params));
const send = (path, body) =>
  request(path, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

/** A part of a table, or undefined until it arrives. An outdated one shows while it is renewed. */
function part(name, table, params = {}, stamp = table.stamp) {
  const address = addressOf(`/api/${name}`, { table: table.name, ...params });
  wanted.set(address, stamp);
  return answers.get(address)?.value;
}

/** Asks for what the last drawing lacked. What it did not use is dropped, and so never stale. */
function fetchWanted() {
  for (const address of answers.keys()) if (!wanted.has(address)) answers.delete(address);
  for (const [address, stamp] of wanted) {
    const isKnown = answers.has(address) && answers.get(address).stamp === stamp;
    if (isKnown || isOffline || inFlight.has(address) || inFlight.size >= MOST_IN_FLIGHT) continue;
    inFlight.add(address);
    request(address).then((value) => {
      inFlight.delete(address);
      if (value.isOffline) isOffline = true;
      else answers.set(address, { stamp, value });
      render();
    });
  }
}

const isLoaded = (table) => Boolean(table.versions || table.fault);
let loading = Promise.resolve();

/** Brings the versions around the chosen one up to date. Calls take turns. */
const loadTable = () => (loading = loading.then(loadVersions, loadVersions));

async function loadVersions() {
  const table = currentTable();
  if (!table) return;
  const isLeftOut = () => gapAt(table, state.version)?.kind.startsWith("omitted");
  if (table.loadedAt === table.stamp && !(table.versions && isLeftOut())) return;
  const { name, location, stamp } = table;
  const isNewest = () => state.version === null || state.version === table.latest;
  const found = await ask("/api/table", { table: name, version: isNewest() ? null : state.version });
  isOffline = Boolean(found.isOffline);
  if (!isOffline && currentTable() === table) {
    DATA.tables[state.table] = { ...found, name, location, stamp: table.stamp, loadedAt: stamp };
    settle(isNewest() ? { version: null } : {});
    writeAddress("replaceState");
  }
  render();
}

/** Fetches the list of tables, and whatever in view has changed. */
async function reload() {
  const { tables, stamp } = await ask("/api/tables");
  const seen = () => `${isOffline} ${DATA.stamp}`;
  const [before, current] = [seen(), currentTable()];
  isOffline = !tables;
  if (tables) {
    DATA.stamp = stamp;
    // Only the table in view keeps its data, which is renewed below.
    DATA.tables = tables.map((it) => (it.name === current?.name ? Object.assign(current, it) : it));
    const index = DATA.tables.indexOf(current);
    if (index >= 0) state.table = index;
    else if (current) go({ table: null });
  }
  if (seen() !== before) render();
  await loadTable();
}

/** A slow server is asked less often, and a hidden page asks nothing. */
async function poll() {
  const started = performance.now();
  try {
    if (!document.hidden) await reload();
  } finally {
    setTimeout(poll, Math.max(DATA.pollMs, 3 * (performance.now() - started)));
  }
}

const offsetOf = (list) => state.offsets[list] ?? 0;

/** The buttons that turn a list's pages. `noun` names its items. */
function pager(list, noun, { total, pageSize }) {
  const offset = offsetOf(list);
  if (total <= pageSize && !offset) return null;
  const last = Math.max(0, Math.ceil(total / pageSize) - 1) * pageSize;
  const turn = (label, name, to) => {
    const target = Math.max(0, Math.min(to, last));
    return button(label, () => go({ offsets: { ...state.offsets, [list]: target } }), {
      id: `${list}-${name}`,
      "aria-label": `${name} page`,
      "aria-disabled": target === offset,
    });
  };
  const shown = `${number(Math.min(offset + 1, total))}–${number(Math.min(offset + pageSize, total))}`;
  return h(
    "nav.pager",
    { "aria-label": `Pages of ${noun}` },
    hint(`${shown} of ${number(total)}`),
    turn("«", "First", 0),
    turn("‹", "Previous", offset - pageSize),
    turn("›", "Next", offset + pageSize),
    turn("»", "Last", last),
  );
}

/** One page of a list that is all here, with its pager. */
function pageOf(list, noun, items, pageSize, draw) {
  const shown = items.slice(offsetOf(list), offsetOf(list) + pageSize);
  return [draw(shown), pager(list, noun, { total: items.length, pageSize })];
}
