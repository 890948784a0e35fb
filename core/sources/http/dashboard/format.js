// Numbers, amounts and times as people read them.

const decimal = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

/** @param {number} value */
export const number = (value) => decimal.format(value);

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/**
 * @param {string} resource
 * @param {number} value cores, bytes or units
 */
export function amount(resource, value) {
  if (!["memory", "ephemeral-storage"].includes(resource) || value < 1024) return number(value);
  const power = Math.min(Math.floor(Math.log2(value) / 10), 5);
  return `${number(value / 1024 ** power)}${" KMGTP"[power]}i`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 0.001) return `${number(seconds * 1e6)} µs`;
  if (seconds < 1) return `${number(seconds * 1e3)} ms`;
  if (seconds < 60) return `${number(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 86400) return `${number(seconds / 3600)} h`;
  return `${number(seconds / 86400)} d`;
}

/** @param {number} time seconds since 1970 */
export function ago(time) {
  const seconds = Math.floor(Date.now() / 1000 - time);
  return seconds < 2 ? "just now" : `${duration(seconds)} ago`;
}

/**
 * In the browser's time zone, with the date unless that is today.
 * @param {number} time seconds since 1970
 */
export function clock(time) {
  const date = new Date(time * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { dateStyle: isToday ? undefined : "short", timeStyle: "medium" });
}
