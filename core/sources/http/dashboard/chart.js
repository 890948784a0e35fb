// The chart of an app's requested, granted and running executors over time.
import { html, svg } from "./dom.js";
import { clock, number } from "./format.js";

/** @import { Sample } from "./api.js" */

const SERIES = /** @type {const} */ (["running", "granted", "requested"]);

// The drawing is 100 by 100 and is stretched to fit. Its labels are HTML, which is not.
const SIZE = 100;

/**
 * An even, round number for the top of the axis.
 * @param {number} most
 */
function roundUp(most) {
  const step = 2 * 10 ** Math.max(0, Math.floor(Math.log10(most / 2)));
  return Math.max(2, Math.ceil(most / step) * step);
}

/** @param {Sample} sample */
const describe = (sample) =>
  `${clock(sample.time)}: ${sample.requested} requested, ${sample.granted} granted, ${sample.running} running`;

/**
 * Each sample holds until the next, and the last until `end`.
 * @param {Sample[]} samples
 * @param {number} end seconds since 1970
 */
export function chart(samples, end) {
  if (samples.length === 0) return html("p", { class: "empty" }, "Nothing has been recorded yet.");
  const [start, last] = [samples[0].time, samples[samples.length - 1]];
  // The browser's clock may be behind the server's, and the last sample must still show.
  const span = Math.max(end - start, (last.time - start) * 1.02, 1);
  const top = roundUp(Math.max(...samples.flatMap((sample) => SERIES.map((name) => sample[name]))));
  const edges = [...samples.map(({ time }) => (SIZE * (time - start)) / span), SIZE];

  const outline = (/** @type {typeof SERIES[number]} */ name) =>
    samples
      .map((sample, at) => `${at ? "V" : "M0 "}${SIZE * (1 - sample[name] / top)}H${edges[at + 1]}`)
      .join("");
  const lines = [
    svg("path", { class: "area running", d: `${outline("running")}V${SIZE}H0Z` }),
    ...SERIES.map((name) => svg("path", { class: name, d: outline(name) })),
  ];
  const tips = samples.map((sample, at) =>
    svg(
      "rect",
      { x: edges[at], width: edges[at + 1] - edges[at], height: SIZE },
      svg("title", {}, describe(sample)),
    ),
  );
  const drawing = svg(
    "svg",
    {
      viewBox: `0 0 ${SIZE} ${SIZE}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `Executors over time. Since ${describe(last)}`,
    },
    [0, SIZE / 2, SIZE].map((y) => svg("path", { class: "grid", d: `M0 ${y}H${SIZE}` })),
    lines,
    tips,
  );
  const axis = (/** @type {string} */ kind, /** @type {string[]} */ labels) =>
    html(
      "div",
      { class: `axis ${kind}`, "aria-hidden": "true" },
      labels.map((label) => html("span", {}, label)),
    );
  return html(
    "div",
    { class: "chart" },
    axis("counts", [top, top / 2, 0].map(number)),
    drawing,
    axis("times", [start, start + span / 2, start + span].map(clock)),
  );
}
