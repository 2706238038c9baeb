/** What shows where there is nothing to draw. */

import { div, el } from "../dom.js";

/**
 * @param {string} heading
 * @param {...import("../dom.js").Child} children
 */
export const explanation = (heading, ...children) =>
  div("explanation", el("h2", {}, heading), ...children);

/** @param {import("../types.js").RunInfo} [run] */
export function emptyView(run) {
  return explanation(
    run ? `The run “${run.name}” has no per-layer data` : "No runs were found",
    el("p", {}, "Add one callback to your training, and this tab shows each block of the model:"),
    el(
      "pre",
      {},
      "import tfsummaries as tfs\n\nmodel.fit(x, y, ",
      el("mark", {}, 'callbacks=[tfs.MonitorCallback("logs/run1")]'),
      ")",
    ),
    el(
      "p",
      {},
      "Per-layer logs of Lightning, Composer, Levanter and AllenNLP show here too, and so do " +
        "weight histograms. Describe other tags with ",
      el("code", {}, "--tfsummaries_tag_pattern"),
      ".",
    ),
  );
}

/** @param {import("../types.js").Context} context */
export const noMatch = ({ state }) =>
  explanation(state.search ? `No name matches “${state.search}”` : "Nothing was recorded here");
