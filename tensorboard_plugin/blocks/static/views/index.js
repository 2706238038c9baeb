/** The views, in the order of their tabs. */

import { compareView } from "./compare.js";
import { cardsView, overview } from "./overview.js";
import { pathsView } from "./paths.js";
import { profileView } from "./profile.js";
import { tableView } from "./table.js";
import { tensorView } from "./tensor.js";

/**
 * @typedef {object} View
 * @property {string} label
 * @property {(context: import("../types.js").Context) => Promise<HTMLElement>} draw
 * @property {string[]} [redrawOn] Which of the step, block and tensor it cannot follow in place.
 */

/** @type {Record<string, View>} */
export const VIEWS = {
  overview: { label: "Overview", draw: overview },
  cards: { label: "Cards", draw: cardsView },
  profile: { label: "Depth profile", draw: profileView, redrawOn: ["step"] },
  paths: { label: "Residual paths", draw: pathsView },
  tensor: { label: "Tensor", draw: tensorView, redrawOn: ["tensor"] },
  table: { label: "Table", draw: tableView, redrawOn: ["step"] },
  compare: { label: "Compare", draw: compareView },
};

/** @param {string} name */
export const viewOf = (name) => VIEWS[Object.hasOwn(VIEWS, name) ? name : "overview"];
