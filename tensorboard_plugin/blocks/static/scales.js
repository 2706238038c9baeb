/** How a heatmap's cells get their colours, and the legend that says so. */

import { diverging, patterns, sequential } from "./colors.js";
import { div, el, span } from "./dom.js";
import { formatNumber, linearTicks, logLabels, logTicks, tickLabels } from "./format.js";
import { lineOf, outlier, usual } from "./series.js";

/** @import { Series } from "./types.js" */

/**
 * @typedef {object} Scale
 * @property {Uint32Array} ramp
 * @property {Float64Array} levels For each cell: 0 to 1, or NaN where it has no colour.
 * @property {[number, string][]} ticks Levels and their labels.
 * @property {string} caption
 * @property {number[]} typical For each line: what its outliers are measured from.
 */

const BAR = 180;

/**
 * The logarithm of each cell's most unusual magnitude.
 * @param {Series} series
 * @param {number[]} typical
 */
function logarithms({ first, low, high }, typical) {
  return low.map((least, cell) => {
    const size = outlier(least, high[cell], typical[Math.floor(cell / first.length)]);
    return size > 0 ? Math.log10(size) : NaN;
  });
}

/** @param {Float64Array} values */
function limits(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return low <= high ? [low, high] : [0, 0];
}

/** @param {Series} series */
export const usualValues = (series) => series.lines.map((_, line) => usual(lineOf(series, line)));

/**
 * Colour by magnitude, on a log scale.
 * @param {Series} series
 * @returns {Scale}
 */
export function byValue(series) {
  const typical = usualValues(series);
  const logs = logarithms(series, typical);
  const [least, most] = limits(logs);
  const margin = Math.max(0, 0.3 - (most - least)) / 2;
  const [low, high] = [least - margin, most + margin];
  const level = (/** @type {number} */ log) => (log - low) / (high - low);
  const ticks = logTicks(low, high, 5);
  return {
    ramp: sequential(),
    levels: logs.map(level),
    ticks: logLabels(ticks).map((label, i) => [level(ticks[i]), label]),
    caption: series.low.some((value) => value < 0) ? "magnitude" : "",
    typical,
  };
}

/**
 * Colour a share on a linear scale from zero.
 * @param {Series} series
 * @returns {Scale}
 */
export function byShare(series) {
  const most = limits(series.high)[1] || 1;
  const ticks = linearTicks(0, most, 4);
  return {
    ramp: sequential(),
    levels: series.high.map((share) => (share > 0 ? share / most : NaN)),
    ticks: tickLabels(ticks).map((label, i) => [ticks[i] / most, label]),
    caption: "",
    typical: usualValues(series),
  };
}

/**
 * Colour by how many times a cell is above or below its line's baseline.
 * @param {Series} series
 * @param {number[]} baselines
 * @param {string} caption
 * @returns {Scale}
 */
export function byRatio(series, baselines, caption) {
  const logs = logarithms(series, baselines).map(
    (log, cell) => log - Math.log10(baselines[Math.floor(cell / series.first.length)]),
  );
  const widest = Math.max(...limits(logs).map(Math.abs));
  // A cap keeps a tenfold change visible beside a divergence.
  const reach = [2, 5, 10, 30, 100, 1000].find((times) => Math.log10(times) >= widest) ?? 1e4;
  const label = formatNumber(reach);
  return {
    ramp: diverging(),
    levels: logs.map((log) => Math.max(0, Math.min(1, 0.5 + log / Math.log10(reach) / 2))),
    ticks: [
      [0, `÷${label}`],
      [0.5, "×1"],
      [1, `×${label}`],
    ],
    caption,
    typical: baselines,
  };
}

/**
 * A canvas painted pixel by pixel.
 * @param {number} width
 * @param {number} height
 * @param {import("./colors.js").Pattern} color
 */
export function swatch(width, height, color) {
  const canvas = el("canvas", { width, height });
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  pixels.forEach((_, at) => (pixels[at] = color(at % width, Math.floor(at / width))));
  canvas.getContext("2d")?.putImageData(image, 0, 0);
  return canvas;
}

/** @param {Scale} scale */
export function scaleLegend({ ramp, ticks, caption }) {
  const { broken, zero, missing } = patterns();
  const labels = ticks.map(([level, text]) => el("span", { style: `left:${level * 100}%` }, text));
  const bar = swatch(BAR, 10, (x) => ramp[Math.round((x / (BAR - 1)) * 255)]);
  return div(
    "scale",
    caption && span("key", caption),
    div("bar", bar, div("ticks", ...labels)),
    span("key", swatch(14, 12, broken), "NaN or inf"),
    span("key", swatch(14, 12, zero), "zero"),
    span("key", swatch(14, 12, missing), "no data"),
  );
}
