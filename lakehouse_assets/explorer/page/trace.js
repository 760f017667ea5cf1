// One key's history: the search, and each version that changed its rows.

/** What is typed but not yet searched for: each column with its text. */
let draft = null;

function tracePanel(table) {
  if (!table.searchable.length) return hint("This table has no column that can be searched.");
  return [card("Trace a row", searchForm(table)), state.key && traceResult(table)];
}

function trace(key, change = {}) {
  draft = null;
  go({ ...change, level: "history", key });
  byId("levels").scrollIntoView();
}

/** A cell's text as it must be typed: bare, null means no value, and quotes are dropped. */
const keyText = (text) =>
  text === null ? "null" : /^\s*null\s*$|^$/i.test(text) ? `'${text}'` : typedAs(text);

function searchForm(table) {
  const first = table.searchable.find((name) => /(^|_)id$/i.test(name)) ?? table.searchable[0];
  const blank = (table.key.length ? table.key : [first]).map((name) => [name, ""]);
  draft ??= structuredClone(state.key ?? blank);
  const edit = (change, focus) => {
    change();
    render();
    byId(focus).focus();
  };
  const term = ([name, text], at) => {
    const names = [...new Set([name, ...table.searchable])].filter(
      (it) => it === name || !draft.some(([other]) => other === it),
    );
    const options = names.map((it) => [it, it]);
    const column = select(`key-column${at}`, options, name, (it) =>
      edit(() => (draft[at][0] = it), `key-column${at}`),
    );
    const input = h("input", {
      id: `key${at}`,
      type: "text",
      required: "",
      spellcheck: false,
      autocomplete: "off",
      "aria-label": `Value of ${name}`,
      oninput: () => (draft[at][1] = input.value),
    });
    input.value = text;
    const drop = () => edit(() => draft.splice(at, 1), "key0");
    return h(
      ".term",
      h(".field", h("label", { for: column.id }, at ? "And column" : "Column"), column),
      h(".field", h("label", { for: input.id }, "Value"), input),
      draft.length > 1 && button("×", drop, { class: "quiet", "aria-label": `Remove ${name}` }),
    );
  };
  const unused = table.searchable.find((it) => !draft.some(([name]) => name === it));
  const add = () => edit(() => draft.push([unused, ""]), `key-column${draft.length}`);
  const onsubmit = (event) => {
    event.preventDefault();
    trace(draft);
  };
  return [
    hint(
      table.key.length
        ? `Its key is ${listed(table.key)}. Other columns can be searched too.`
        : "This table declares no key, so choose the columns that pick out a row.",
    ),
    h(
      "form.search",
      { role: "search", onsubmit },
      draft.map(term),
      h(
        ".choices",
        h("button.primary", { id: "trace", type: "submit" }, "Trace"),
        unused !== undefined && button("Add a column", add, { class: "quiet" }),
      ),
    ),
  ];
}

function traceResult(table) {
  const key = JSON.stringify(state.key);
  const found = part("history", table, { key, offset: offsetOf("history") });
  if (!found) {
    // While a page is turned, the last one stays, and the pager keeps the keyboard.
    return "history" in state.offsets ? PENDING : h("p.hint.busy", "Reading every version…");
  }
  if (found.fault) return h("div", { role: "alert" }, notice("It cannot be traced", found.fault));
  const words = listed(state.key.map(([name, text]) => `${name} = ${text}`));
  const rowsNow = (rows) =>
    imageTable(
      "Now",
      found,
      rows.map((row) => ["now", "kept", row]),
    );
  return [
    h(
      "section.card",
      { "aria-label": "Result" },
      h("h2", words),
      h("p.verdict", { role: "status" }, standingOf(found)),
      found.now.length > 0 && pageOf("now", "rows", found.now, 5, rowsNow),
      unknowns(table, found),
    ),
    h(
      "ol.events",
      { "aria-label": "Changes, newest first" },
      found.events.map((event) => eventCard(table, found, event)),
    ),
    pager("history", "changes", found),
  ];
}

function standingOf({ rowsNow, total, oldest, latest, unknown }) {
  const span = versionRuns([[oldest, latest]]);
  if (!total) return `No row has this in ${unknown.length ? "what can be read of " : ""}${span}.`;
  const now =
    rowsNow === null
      ? "The latest version lacks a file, so there is no telling whether it is there now."
      : `${rowsNow ? counted(rowsNow, "row") : "No row"} now.`;
  return `${now} ${counted(total, "change")} in ${span}.`;
}

function unknowns(table, found) {
  const { oldest, unknown, inputs } = found;
  const lost = { erased: "may hold erased values", damaged: "cannot be followed in the log" };
  const said = [
    oldest > 0 && `Versions before ${oldest} ${lost[lossOf(found)] ?? "have left the log"}.`,
    unknown.length > 0 &&
      `Files that could have held it were vacuumed, so ${versionRuns(unknown)} may have ` +
        "changed it in ways that are not shown.",
  ].filter(Boolean);
  const isKey = table.key.length > 0 && state.key.every(([name]) => table.key.includes(name));
  const upstream = inputs.filter((name) => indexOf(name) >= 0);
  const follow = (name) =>
    button(name, () => trace(state.key, { table: indexOf(name) }), { class: "link" });
  return [
    said.length > 0 && notice("Not all of its past is known", said.join(" ")),
    !isKey &&
      found.total > 0 &&
      hint("A row that only gained or lost these values shows as inserted or deleted."),
    upstream.length > 0 && h("p.hint.links", "Trace the same values in", upstream.map(follow)),
  ];
}

/** A page's effects are asked for together, since one refresh may have read several changes. */
function effectsAt(table, events, event) {
  const key = JSON.stringify(event.key);
  const alike = events.filter((it) => it.operation && JSON.stringify(it.key) === key);
  const found = part("effects", table, { key, version: alike.map((it) => it.version) }, DATA.stamp);
  return found?.each?.[alike.indexOf(event)] ?? found;
}

function eventCard(table, found, event) {
  const { version, since, time, operation, pairs } = event;
  const isExact = operation !== undefined;
  const title = isExact
    ? versionLink(table.name, version, `Version ${version}`)
    : since === 0 && version === found.oldest
      ? `Version ${version} or earlier`
      : `Within ${versionRuns([[since, version]])}`;
  return h(
    `li.card.event.${isExact ? natureOfPairs(pairs) : "other"}`,
    h(".event-head", h("h3", title), isExact && [chip("plain", operation), hint(moment(time))]),
    !isExact && hint("Only the net effect is known: not the version, nor any values in between."),
    pairTable(`Change in version ${version}`, found, pairs, ["+ inserted", "− deleted"]),
    isExact && effectsOf(effectsAt(table, found.events, event), version, operation),
  );
}

const natureOfPairs = (pairs) =>
  pairs.every((it) => !it.before) ? "added" : pairs.every((it) => !it.after) ? "removed" : "marked";

function pairTable(label, grid, pairs, [came, went]) {
  const rows = pairs.flatMap(({ before, after, differs }) => [
    before && (after ? ["before", "before", before, differs] : [went, "removed", before]),
    after && (before ? ["after", "marked", after, differs] : [came, "added", after]),
  ]);
  // On a narrow screen the changed columns may be out of sight.
  const { before, after, differs = [] } = pairs.length === 1 ? pairs[0] : {};
  const shown = (text) => h("bdi", text ?? h("span.null", "null"));
  const change = (at) =>
    h("li", h("span.hint", grid.columns[at]), " ", shown(before[at]), " → ", shown(after[at]));
  return [
    differs.length > 0 && h("ul.narrow", differs.map(change)),
    imageTable(label, grid, rows.filter(Boolean)),
  ];
}

function imageTable(label, { columns, numeric }, rows) {
  const heads = columns.map((name, i) => (numeric[i] ? numberHead(name) : name));
  const row = ([text, look, cells, differs = []]) => {
    const values = cells.map((cell, i) => valueCell(cell, numeric[i]));
    for (const at of differs) values[at].classList.add(look === "before" ? "was" : "differs");
    return h(`tr.${look}`, h("td", chip(look, text)), values);
  };
  return dataTable(label, ["Row", ...heads], rows.map(row));
}

/** A link to a version's rows and changes, if the page has that table. */
function versionLink(name, version, text) {
  const table = name === currentTable().name ? state.table : indexOf(name);
  if (table < 0) return text;
  const onclick = (event) => {
    event.preventDefault();
    go({ table, version, level: "rows" });
  };
  return h("a", { href: `#${new URLSearchParams({ table: name, version })}`, onclick }, text);
}
