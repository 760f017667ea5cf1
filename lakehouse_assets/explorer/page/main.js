// Puts the page together, and listens to the keyboard.

const TABS = {
  rows: ["Rows", "what a query sees", rowsPanel],
  files: ["Files", "how they are stored", filesPanel],
  log: ["Log", "the raw JSON", logPanel],
  upkeep: ["Upkeep", "vacuum and time travel", upkeepPanel],
};

/** Where the focus rests, so that the arrow keys do what the page promises. */
const STEPPER = DATA.tour ? "title" : "strip";

/** A table that was given by its path has that for a name. */
const shortName = (table) => table.name.split(/[/\\]/).slice(-2).join("/");

function render() {
  const focused = document.activeElement;
  const table = currentTable();
  const readable = table && !table.fault ? table : null;
  const entry = readable && versionAt(table, state.version);
  fill(byId("places"), DATA.root && table && places());
  fill(byId("tour"), DATA.tour && tourCard());
  fill(byId("heading"), heading(table));
  showTimeline(readable);
  fill(byId("commit"), readable && (entry ? commitCard(table, entry) : gapCard(table)));
  fill(byId("levels"), readable && tabs());
  fill(byId("panel"), panel(table, entry));
  fill(byId("notes"), readable?.leftOut.length > 0 && leftOut(table));
  const said = [
    DATA.tour?.[state.step].title,
    entry && `Version ${entry.version}, ${operationOf(entry)}`,
  ];
  byId("spoken").textContent = said.filter(Boolean).join(". ");
  document.title = `${table ? shortName(table) : "All tables"} · Lakehouse explorer`;
  // Drawing replaces the controls, and the keyboard must keep its place.
  if (!focused.isConnected) byId(focused.id || STEPPER)?.focus({ preventScroll: true });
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
  const hasContent = entry || state.level === "upkeep";
  const content = hasContent ? TABS[state.level][2](table, entry) : hint("Pick a later version.");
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
  if (isTaken || scrolls || state.version === null || target.matches("input, select")) return;
  const far = { Home: -Infinity, End: Infinity, PageUp: -10, PageDown: 10 };
  const distance = { ArrowLeft: -1, ArrowRight: 1, ...(target.id === "strip" && far) }[key];
  const level = LEVELS[Number(key) - 1];
  if (distance && DATA.tour && target.id !== "strip") go(tourView(state.step + distance));
  else if (distance) stepBy(distance);
  else if (level) go({ level });
  else return;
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
});
fill(
  byId("footer"),
  `Written at ${moment(DATA.written)}. The page uses no network, and does not follow later commits.`,
);
readAddress();
render();
