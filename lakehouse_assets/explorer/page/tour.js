// The guided tour. Each step has the table as it stood after that step.

function tourView(wanted) {
  const step = Math.max(0, Math.min(wanted, DATA.tour.length - 1));
  const { table, version, level, vacuum, filter } = DATA.tour[step];
  return { step, table, version, level, vacuum, filter };
}

function tourCard() {
  const { title, text, sql, refusal } = DATA.tour[state.step];
  const count = DATA.tour.length;
  const move = (label, id, to) =>
    button(label, () => go(tourView(to)), { id, "aria-disabled": to < 0 || to >= count });
  const steps = DATA.tour.map((it, at) => [at, `${at + 1}. ${it.title}`]);
  const jump = select("step", steps, state.step, (at) => go(tourView(Number(at))));
  jump.setAttribute("aria-label", "Step of the tour");
  // A line that wraps goes on further in than it began.
  const lines = sql.split("\n").map((line) => {
    const style = { paddingLeft: `${line.search(/\S/) + 2}ch` };
    return h("span", { style }, line.trim().replace(/, +/g, ", "));
  });
  return h(
    "section.card.tour",
    { "aria-label": "Tour" },
    h(
      ".tour-head",
      jump,
      move("Back", "back", state.step - 1),
      move("Next", "next", state.step + 1),
    ),
    h(".progress", h("span", { style: { width: percent((state.step + 1) / count) } })),
    hint(`Step ${state.step + 1} of ${count}, on ${currentTable().name}`),
    h("h2", title),
    h("p", text),
    sql !== "" && h("pre", lines),
    refusal && notice("Refused", refusal),
    hint(h("span.wide", "The ← and → keys go through the steps.")),
  );
}
