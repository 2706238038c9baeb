/** Fitting the URL's state to the data: a run, kind or statistic that is absent gives way. */

import { lineColor } from "./colors.js";
import { state } from "./state.js";

/** @import { Context, RunInfo } from "./types.js" */

/**
 * @typedef {object} Catalog
 * @property {string[]} runs
 * @property {string} first The run to open when the URL names none.
 * @property {string[]} notices
 */

export const MOST_RUNS = 8;
const PROFILE_KINDS = ["activation", "activation_gradient", "gradient"];

/**
 * The main run's name, then those of the compared runs.
 * @param {Catalog} catalog
 */
export function runsInView({ runs, first }) {
  const main = runs.includes(state.run) ? state.run : first;
  const names = new Set([main, ...state.compare]);
  return [...names].filter((name) => runs.includes(name)).slice(0, MOST_RUNS);
}

/**
 * A colour for each run in view. A run keeps its own unless another in view has taken it.
 * @param {Catalog} catalog
 */
export function runColors(catalog) {
  /** @type {Map<string, number>} */
  const taken = new Map();
  for (const name of runsInView(catalog)) {
    let index = catalog.runs.indexOf(name) % 7;
    while (taken.size < 7 && [...taken.values()].includes(index)) index = (index + 1) % 7;
    taken.set(name, index);
  }
  return (/** @type {string} */ name) => lineColor(taken.get(name) ?? catalog.runs.indexOf(name));
}

/**
 * What the view draws on, by kind. A run that has only one of the two offers that everywhere.
 * @param {RunInfo} run
 */
function tablesOf({ kinds, paths }) {
  const [wanted, other] = state.view === "paths" ? [paths, kinds] : [kinds, paths];
  return Object.keys(wanted).length ? wanted : other;
}

/**
 * The kinds that the view can show. Comparisons keep to those that the runs share, if any.
 * @param {RunInfo[]} runs
 */
export function kindsFor(runs) {
  const own = Object.keys(tablesOf(runs[0]));
  if (state.view === "profile") {
    const usual = PROFILE_KINDS.filter((kind) => own.includes(kind));
    return usual.length ? usual : own;
  }
  const shared = own.filter((kind) => runs.slice(1, 2).every((run) => kind in run.kinds));
  return state.view === "compare" && shared.length ? shared : own;
}

/**
 * @param {RunInfo[]} runs
 * @param {string} kind
 */
export function statisticsFor(runs, kind) {
  const kinds = ["profile", "tensor"].includes(state.view) ? kindsFor(runs) : [kind];
  return [...new Set(kinds.flatMap((name) => tablesOf(runs[0])[name]?.statistics ?? []))];
}

/**
 * @param {string[]} known
 * @param {...string} wanted
 */
const firstKnown = (known, ...wanted) =>
  wanted.find((name) => known.includes(name)) ?? known[0] ?? "";

/**
 * @param {RunInfo[]} runs
 * @returns {[number, number]}
 */
function rangeOf(runs) {
  const ends = runs.flatMap(({ steps }) =>
    steps.length ? [steps[0], steps[steps.length - 1]] : [],
  );
  const [first, last] = ends.length ? [Math.min(...ends), Math.max(...ends)] : [0, 0];
  const [start, stop] = [state.start ?? first, state.stop ?? last];
  return start < stop ? [start, stop] : [start - 1, start + 1];
}

/**
 * @param {Catalog} catalog
 * @param {RunInfo[]} runs
 * @param {number} width
 * @param {AbortSignal} signal
 * @returns {Context}
 */
export function makeContext(catalog, runs, width, signal) {
  const kind = firstKnown(kindsFor(runs), state.kind, "gradient", "activation");
  const statistic = firstKnown(statisticsFor(runs, kind), state.statistic, "l2_norm", "rms", "std");
  const colorOf = runColors(catalog);
  const color = (/** @type {RunInfo} */ run) => colorOf(run.name);
  return { state, run: runs[0], runs, color, kind, statistic, range: rangeOf(runs), width, signal };
}
