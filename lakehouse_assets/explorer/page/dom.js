// Building elements. Strings only ever become text nodes, never markup.

function h(spec, ...parts) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const settings = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [name, value] of Object.entries(settings)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null) element.setAttribute(name, value);
  }
  return fill(element, parts);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((it) => it != null && it !== false));
  return element;
}

const byId = (id) => document.getElementById(id);
const drawn = new Map();

/** Fills a region, unless it would look the same: that would shut what the reader has opened. */
function redraw(id, content, chosen) {
  const made = h("div", [content]);
  const look = JSON.stringify([chosen, made.innerHTML]);
  if (drawn.get(id) !== look) byId(id).replaceChildren(...made.childNodes);
  drawn.set(id, look);
}

const percent = (share) => `${(100 * share).toFixed(3)}%`;
const chip = (kind, text) => h(`span.chip.${kind}`, text);
const hint = (...text) => h("p.hint", text);
const notice = (title, ...text) => h(".notice", h("strong", title), h("p", text));
const button = (label, onclick, settings = {}) =>
  h("button", { type: "button", onclick, ...settings }, label);

function card(title, ...content) {
  return h("section.card", { "aria-label": title }, h("h3", title), content);
}

/** A table that scrolls by itself, also from the keyboard. A head may be a whole cell. */
function dataTable(label, heads, rows) {
  const cells = heads.map((it) => (it instanceof Node ? it : h("th", { scope: "col" }, it)));
  const table = h("table", h("thead", h("tr", cells)), h("tbody", rows));
  return h(".scroller", { tabindex: 0, role: "group", "aria-label": label }, table);
}

const numberHead = (text) => h("th.number", { scope: "col" }, text);

function pairs(entries) {
  return h(
    "dl.pairs",
    entries.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

function select(id, options, chosen, choose) {
  const items = options.map(([value, text]) => h("option", { value }, text));
  const element = h("select", { id, onchange: () => choose(element.value) }, items);
  element.value = chosen;
  return element;
}

/** How far each list was opened, by its name, until the reader moves on. */
const opened = new Map();

/** Draws the first items, and more on request: thousands of rows would stall each step. */
function paged(items, draw, size = 12) {
  const holder = h(".flow");
  const name = () => holder.querySelector(".scroller")?.ariaLabel;
  const show = (count) => {
    const left = items.length - count;
    const more = () => {
      opened.set(name(), count * 4);
      show(count * 4);
      (holder.querySelector(".more") ?? holder.querySelector(".scroller"))?.focus({
        preventScroll: true,
      });
    };
    const label = `Show more (${number(left)} left)`;
    fill(holder, draw(items.slice(0, count)), left > 0 && button(label, more, { class: "more" }));
  };
  show(size);
  if (opened.has(name())) show(opened.get(name()));
  return holder;
}
