// A column's values, read and compared exactly. Doubles would round 64-bit integers and decimals.

const PLACES = 40;
const DAY = 86_400_000;
const order = (a, b) => (a < b ? -1 : a > b ? 1 : 0);

function readDecimal(text) {
  const match = /^([+-]?)(\d*)(?:\.(\d{0,40}))?$/.exec(text.trim());
  if (!match || !(match[2] || match[3])) return null;
  const value = BigInt(match[2] + (match[3] ?? "").padEnd(PLACES, "0"));
  return match[1] === "-" ? -value : value;
}

function readFloat(text) {
  if (/^nan$/i.test(text.trim())) return NaN;
  const value = Number(text.trim().replace(/inf(inity)?$/i, "Infinity"));
  return text.trim() === "" || Number.isNaN(value) ? null : value;
}

function readDay(text) {
  const time = /^\d{4}-\d\d-\d\d$/.test(text) ? Date.parse(`${text}T00:00:00Z`) : NaN;
  // Date.parse takes 30 February for a day in March.
  return Number.isNaN(time) || !new Date(time).toISOString().startsWith(text) ? null : time / DAY;
}

function readMicroseconds(text) {
  const form = /^(.{10})(?:[T ](\d\d:\d\d(?::\d\d)?)(?:\.(\d{1,6}))?)? ?(Z|[+-]\d\d:\d\d)?$/;
  const [, day, time = "00:00", fraction = "", zone = "Z"] = form.exec(text.trim()) ?? [];
  const milliseconds = day && readDay(day) !== null ? Date.parse(`${day}T${time}${zone}`) : NaN;
  if (Number.isNaN(milliseconds)) return null;
  return BigInt(milliseconds) * 1000n + BigInt(fraction.padEnd(6, "0"));
}

/** By code point, as Delta does. JavaScript's own order is that of UTF-16. */
function compareText(a, b) {
  let at = 0;
  while (at < a.length && a[at] === b[at]) at++;
  return order(a.codePointAt(at) ?? -1, b.codePointAt(at) ?? -1);
}

/** NaN is above every number. */
function compareFloats(a, b) {
  return Number.isNaN(a) || Number.isNaN(b) ? Number.isNaN(a) - Number.isNaN(b) : order(a, b);
}

const same = (text) => text;
const FLOAT = { bound: readFloat, read: readFloat, compare: compareFloats, wants: "a number" };

/** For each kind of column: how to read a file's bound, and how to read what the reader types. */
const KINDS = {
  exact: { bound: readDecimal, read: readDecimal, compare: order, wants: "a number" },
  double: FLOAT,
  float: {
    ...FLOAT,
    read: (text) => (readFloat(text) === null ? null : Math.fround(readFloat(text))),
  },
  date: {
    bound: Number,
    read: (text) => readDay(text.trim()),
    compare: order,
    wants: "a date, such as 2026-01-22",
  },
  timestamp: {
    bound: BigInt,
    read: readMicroseconds,
    compare: order,
    wants: "a time in UTC, such as 2026-01-22 10:00:00",
  },
  text: { bound: same, read: same, compare: compareText },
  boolean: {
    bound: same,
    read: (text) => /^(true|false)$/.exec(text.trim().toLowerCase())?.[0] ?? null,
    compare: order,
    wants: "true or false",
  },
};

const QUOTED = /^\s*(?:(?:date|timestamp(?:_ntz)?)\s*)?(?:'(.*)'|"(.*)"|‘(.*)’|“(.*)”)\s*$/is;

/** What the reader typed, without the quotes that SQL would have around it. */
function unquoted(text) {
  const [, single, ...others] = QUOTED.exec(text) ?? [];
  return single?.replaceAll("''", "'") ?? others.find((it) => it !== undefined) ?? text;
}

/** How to type a value, which takes quotes only if it has some of its own around it. */
const typedAs = (text) => (QUOTED.test(text) ? `'${text.replaceAll("'", "''")}'` : text);
