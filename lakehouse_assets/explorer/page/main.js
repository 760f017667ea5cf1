// Puts the page together, and listens to the keyboard.

const TABS = {
  rows: ["Rows", "what a query sees", rowsPanel],
  files: ["Files", "how they are stored", filesPanel],
  log: ["Log", "the raw JSON", logPanel],
  upkeep: ["Upkeep", "vacuum and time travel", upkeepPanel],
  history: ["History", "of one row", tracePanel],
};

/** Where the focus rests, so that the arrow keys do what the page promises. */
const STEPPER = DATA.tour ? "title" : "strip";

/** A table that was given by its path has that for a name. */
const shortName = (table) => table.name.split(/[/\\]/).slice(-2).join("/");

function render() {
  const focused = document.activeElement;
  const place = controls().indexOf(focused);
  const table = currentTable();
  const readable = table?.versions ? table : null;
  const entry = readable && versionAt(table, state.version);
  const isAway = DATA.isLive && readable && gapAt(table, state.version)?.kind.startsWith("omitted");
  wanted = new Map();
  redraw("places", DATA.root && table && places(), state.table);
  redraw("live", DATA.isLive && liveMark());
  redraw("tour", DATA.tour && tourCard(), state.step);
  redraw("heading", heading(table));
  showTimeline(readable);
  if (!isAway) redraw("commit", readable && (entry ? commitCard(table, entry) : gapCard(table)));
  redraw("levels", readable && tabs());
  showPanel(isAway && isOfVersion() ? PENDING : panel(table, entry));
  redraw("notes", readable?.leftOut?.length > 0 && leftOut(table));
  fetchWanted();
  const said = [
    DATA.tour?.[state.step].title,
    entry && `Version ${entry.version}, ${operationOf(entry)}`,
  ];
  redraw("spoken", said.filter(Boolean).join(". ") || null);
  document.title = `${table ? shortName(table) : "All tables"} · Lakehouse explorer`;
  // Drawing replaces the controls, and the keyboard must keep its place.
  if (!focused.isConnected) {
    const heir = byId(focused.id) ?? controls()[place] ?? byId(STEPPER);
    heir?.focus({ preventScroll: true });
    if (heir?.type === "text") heir.setSelectionRange(focused.selectionStart, focused.selectionEnd);
  }
  if (!table || isLoaded(table)) document.dispatchEvent(new Event("rendered"));
}

const controls = () => [...byId("panel").querySelectorAll("a, button, summary, [tabindex]")];
const isOfVersion = () => !["upkeep", "history"].includes(state.level);

function liveMark() {
  return isOffline ? [h("span.dot.removed"), "Offline"] : [h("span.dot.added"), "Live"];
}

let panelOf = null;

/** Until another page or version arrives the last one stays, so that the keyboard keeps its place. */
function showPanel(content) {
  const subject = JSON.stringify([currentTable()?.name, state.level]);
  const isPending = content === PENDING;
  if (!isPending || subject !== panelOf) {
    redraw("panel", isPending ? h("p.hint.busy", "Reading…") : content, state);
  }
  panelOf = subject;
  byId("panel").setAttribute("aria-busy", isPending);
}

function heading(table) {
  const name = table ? shortName(table) : counted(DATA.tables.length, "table");
  const title = h("h1", { id: "title", tabindex: -1 }, name);
  if (DATA.tour) return h(".unseen", title);
  return h(".heading", title, h("p.place", table?.location ?? DATA.root));
}

function places() {
  const names = DATA.tables.map((it, index) => [index, it.name]);
  const chooser = select("table", names, state.table, (index) => {
    go({ table: Number(index) });
    byId("table").focus();
  });
  chooser.setAttribute("aria-label", "Table");
  return [button("All tables", () => go({ table: null }), { class: "quiet" }), chooser];
}

function tabs() {
  const tab = (level) => {
    const isChosen = level === state.level;
    const label = [h("strong", TABS[level][0]), " ", h("span.wide", TABS[level][1])];
    return button(label, () => go({ level }), {
      id: `tab-${level}`,
      role: "tab",
      tabindex: isChosen ? 0 : -1,
      "aria-selected": isChosen,
      "aria-controls": "level",
    });
  };
  const onkeydown = (event) => {
    const at = LEVELS.indexOf(state.level);
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: -1 }[event.key];
    if (to === undefined || event.altKey) return;
    event.preventDefault();
    go({ level: LEVELS.at(to % LEVELS.length) });
    byId(`tab-${state.level}`).focus();
  };
  // After a click the arrows should step through versions, or through the tour.
  const onclick = (event) => event.detail && byId(STEPPER).focus({ preventScroll: true });
  const settings = { role: "tablist", "aria-label": "Level of detail", onkeydown, onclick };
  return h(".tabs", settings, LEVELS.map(tab));
}

function panel(table, entry) {
  if (!table) return overviewPanel();
  if (table.fault) return notice("This table cannot be read", table.fault);
  if (!table.versions) return PENDING;
  const hasContent = entry || !isOfVersion();
  const content = hasContent ? TABS[state.level][2](table, entry) : hint("Pick a later version.");
  if ([content].flat().includes(PENDING)) return PENDING;
  return h(
    ".stack",
    { id: "level", role: "tabpanel", "aria-labelledby": `tab-${state.level}` },
    content,
  );
}

function leftOut(table) {
  return card(
    "Left out, to keep the page small",
    h(
      "ul",
      table.leftOut.map((text) => h("li", text)),
    ),
  );
}

function onKey(event) {
  const { target, key } = event;
  const isTaken = event.defaultPrevented || event.altKey || event.ctrlKey || event.metaKey;
  const scrolls = target.matches(".scroller, pre") && target.scrollWidth > target.clientWidth;
  const types = target.matches("input, select, textarea");
  if (isTaken || scrolls || types || state.version === null || !currentTable().versions) return;
  const far = { Home: -Infinity, End: Infinity, PageUp: -10, PageDown: 10 };
  const distance = { ArrowLeft: -1, ArrowRight: 1, ...(target.id === "strip" && far) }[key];
  const level = LEVELS[Number(key) - 1];
  if (distance && DATA.tour && target.id !== "strip") go(tourView(state.step + distance));
  else if (distance) stepBy(distance);
  else if (level) go({ level });
  else if (key === "/" && DATA.isLive) {
    go({ level: "history" });
    byId("key0")?.focus();
  } else return;
  event.preventDefault();
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  const other = theme === "dark" ? "light" : "dark";
  byId("theme").textContent = other === "dark" ? "Dark" : "Light";
  byId("theme").setAttribute("aria-label", `Switch to the ${other} theme`);
  byId("theme").onclick = () => setTheme(other);
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setTheme(prefersDark.matches ? "dark" : "light");
prefersDark.onchange();
document.addEventListener("keydown", onKey);
window.addEventListener("popstate", () => {
  readAddress();
  render();
  if (DATA.isLive) loadTable();
});
fill(
  byId("footer"),
  DATA.isLive
    ? "Served from this machine. The page follows new commits for as long as the command runs."
    : `Written at ${moment(DATA.written)}. The page uses no network, and does not follow later commits.`,
);
readAddress();
render();
if (DATA.play) startPlay();
if (DATA.isLive) loadTable().then(() => setTimeout(poll, DATA.pollMs));
