// Questions about a table's past, answered from the page's data.

const latestOf = (table) => table.versions.at(-1);
const versionAt = (table, version) => table.versions[version - table.versions[0].version];
const within = (runs, version) => runs.some(([first, last]) => first <= version && version <= last);
const isLive = (file, version) => file.start <= version && (file.end ?? Infinity) > version;
const operationOf = (entry) => entry.commit?.operation ?? "CHECKPOINT";

/** Why the versions before the oldest cannot be shown. */
const lossOf = ({ isErased, damage }) => (isErased ? "erased" : damage ? "damaged" : "expired");

/** The versions beyond the timeline: those that the log has lost, then those that the page lacks. */
function gapsOf(table) {
  const gaps = [
    { kind: lossOf(table), first: 0, last: table.oldest - 1 },
    { kind: "omitted", first: table.oldest, last: table.versions[0].version - 1 },
    { kind: "omitted-later", first: latestOf(table).version + 1, last: table.latest },
  ];
  return gaps.filter((gap) => gap.first <= gap.last);
}

const gapAt = (table, version) =>
  gapsOf(table).find((gap) => gap.first <= version && version <= gap.last);
/** A gap is entered at the end that is next to the timeline. */
const nearEndOf = (gap) => (gap.kind === "omitted-later" ? gap.first : gap.last);

/** A version's live files and those that its commit removed, each with what happened to it. */
function filesAt(table, version) {
  const ended = new Map();
  for (const file of table.files) if (file.end === version) ended.set(file.number, file);
  const found = [];
  table.files.forEach((file, index) => {
    if (!isLive(file, version)) return;
    const old = ended.get(file.number);
    ended.delete(file.number);
    const isMarked = old && (old.hidden ?? 0) !== (file.hidden ?? 0);
    const fate = file.start < version ? "kept" : isMarked ? "marked" : old ? "kept" : "added";
    const isUnhidden = isMarked && (file.hidden ?? 0) < old.hidden;
    found.push({ file, index, fate, isUnhidden });
  });
  return [...found, ...[...ended.values()].map((file) => ({ file, fate: "removed" }))];
}

/** What kind of commit it is, by what it did: writers name their operations as they like. */
function natureOf({ commit }) {
  if (!commit) return "other";
  if (commit.changesData) return commit.removed || commit.marked ? "change" : "append";
  return commit.removed ? "compact" : "other";
}
