// Numbers, sizes, times and runs of versions, in words.

const number = (value) => value.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const listed = (items) => new Intl.ListFormat("en-GB").format(items);

function bytes(size) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  let unit = 0;
  for (; size >= 999.5 && unit < units.length - 1; unit++) size /= 1000;
  return `${size.toFixed(unit && size < 99.95 ? 1 : 0)} ${units[unit]}`;
}

function moment(milliseconds) {
  const date = new Date(milliseconds);
  if (Number.isNaN(date.getTime())) return "an unknown time";
  return `${date.toISOString().slice(0, -5).replace("T", " ")} UTC`;
}

function versionRuns(runs) {
  if (!runs.length) return "no version";
  const words = runs.map(([first, last]) => (first === last ? `${first}` : `${first} to ${last}`));
  const isOne = runs.length === 1 && runs[0][0] === runs[0][1];
  const shown = words.length > 6 ? ["some earlier ones", ...words.slice(-5)] : words;
  return `${isOne ? "version" : "versions"} ${listed(shown)}`;
}
