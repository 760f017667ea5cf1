// `explore --play`: the SQL editor beside the scratch table. It is drawn once, so typing stays.

function startPlay() {
  const writers = ["A", "B"].map(sqlEditor);
  const [changes, races] = ["Fill in a statement", "Race two writers"].map((name) =>
    h(".choices", { role: "group", "aria-label": name }),
  );
  const lesson = hint("Pick a statement or type your own, and run it.");
  const outcome = h(".flow", { id: "outcome", role: "status" });
  const runner = button("Run", () => run(), { id: "run" });
  const racing = h("input", { id: "racing", type: "checkbox", onchange: () => showWriters() });
  let isBusy = false;

  function showWriters() {
    writers[0].label.textContent = racing.checked ? "Writer A, who commits first" : "SQL";
    writers[1].field.hidden = !racing.checked;
    writers.forEach((it) => it.fit());
  }

  function choose({ lesson: text, scripts }) {
    scripts.forEach((sql, at) => (writers[at].input.value = sql));
    racing.checked = scripts.length > 1;
    lesson.textContent = text;
    showWriters();
    fill(outcome);
    runner.focus();
  }

  /** The examples name keys and versions that the table has, so each run renews them. */
  async function renewExamples() {
    const { examples } = await ask("/api/play/examples");
    if (!examples) return;
    const focused = document.activeElement;
    const buttons = examples.map((it, at) =>
      button(it.label, () => choose(it), { id: `example-${at}` }),
    );
    const ofWriters = (count) => buttons.filter((_, at) => examples[at].scripts.length === count);
    fill(changes, ofWriters(1));
    fill(races, ofWriters(2));
    if (!focused.isConnected) byId(focused.id)?.focus({ preventScroll: true });
  }

  async function act(path, body, describe) {
    if (isBusy) return;
    runner.setAttribute("aria-disabled", (isBusy = true));
    fill(outcome, hint("Running…"));
    const answer = await send(path, body);
    answers.clear(); // A vacuum makes no commit, so the server may not have noticed it.
    if (currentTable()) currentTable().loadedAt = null;
    await reload();
    if (answer.commits?.length) showNewest(answer.commits.at(-1)[0]);
    fill(outcome, answer.fault ? failure(answer.fault) : describe(answer));
    outcome.scrollIntoView({ block: "nearest" });
    await renewExamples();
    runner.setAttribute("aria-disabled", (isBusy = false));
  }

  function run() {
    const scripts = writers.slice(0, racing.checked ? 2 : 1).map((it) => it.input.value);
    if (scripts[0].trim()) act("/api/play/run", { scripts }, outcomeOf);
    else fill(outcome, hint("There is nothing to run yet."));
  }

  const afresh = () => act("/api/play/afresh", {}, () => h("p.verdict", "The table is new again."));
  const onkeydown = (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    run();
  };
  fill(
    byId("play"),
    h(
      "section.card.play",
      { "aria-label": "Play", onkeydown },
      h(".play-row", h("h2", "Try it"), button("Start afresh", afresh, { class: "quiet" })),
      changes,
      h("label.racing", racing, "Race two writers"),
      races,
      lesson,
      writers.map((it) => it.field),
      h(".play-row", runner, hint(h("span.wide", "or Ctrl+Enter"))),
      outcome,
    ),
  );
  showWriters();
  renewExamples();
  if (!location.hash) go({ table: indexOf(DATA.play.table), level: "files" });
}

function sqlEditor(writer) {
  const id = `sql-${writer}`;
  const fit = () => {
    input.style.height = "auto";
    input.style.height = `${input.scrollHeight + 2}px`;
  };
  const plain = { spellcheck: false, autocapitalize: "off", autocorrect: "off" };
  const input = h("textarea", { id, rows: 3, oninput: fit, ...plain });
  const label = h("label", { for: id }, `Writer ${writer}`);
  return { input, label, fit, field: h(".field.sql", label, input) };
}

/** Shows a table's newest version, and leaves the keyboard and the scrolling where they are. */
function showNewest(name) {
  if (indexOf(name) < 0) return;
  const [focused, top] = [document.activeElement, window.scrollY];
  go({ table: indexOf(name), version: null });
  if (byId("play").contains(focused)) focused.focus({ preventScroll: true });
  window.scrollTo(0, top);
}

const failure = (text) => h(".notice", h("strong", "Failed"), h("pre", text));

function outcomeOf({ steps, commits, result, notes, error }) {
  const made = commits.map(([table, version]) => `version ${version} of ${table}`);
  const shown = made.length > 3 ? [`${made.length - 1} versions`, made.at(-1)] : made;
  const cell = (text) => (text === null ? h("td.null", "null") : h("td.value", text));
  const rows = result?.rows.map((row) => h("tr", row.map(cell)));
  const cut = result?.count > rows?.length ? `, of which the first ${rows.length} are shown` : "";
  return [
    steps.length > 0 && h("ol.steps", steps.map((it) => h("li", it))),
    h("p.verdict", made.length ? `Committed ${listed(shown)}.` : "No version was committed."),
    error && failure(error),
    notes.map((it) => notice("Note", it)),
    result?.columns.length > 0 && [
      dataTable("Result", result.columns, rows),
      result.count !== 1 && hint(`${counted(result.count, "row")}${cut}.`),
    ],
  ];
}
