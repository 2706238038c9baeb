/** Requests to the plugin's routes. URLs are relative, so that they survive --path_prefix. */

/** @import { Context, Histograms, Query, RunInfo, Series, Snapshot } from "./types.js" */

const CACHE_BYTES = 64 * 2 ** 20;
// Longer requests go as a form, since servers and proxies cut URLs short.
const LONGEST_URL = 4000;

/** @type {Map<string, ArrayBuffer>} Least recently used first. */
const cache = new Map();
let cachedBytes = 0;

/** @param {Query} query */
export function parameters(query) {
  const found = new URLSearchParams();
  for (const [key, value] of Object.entries(query)) {
    for (const item of [value].flat()) {
      if (item !== null && item !== "") found.append(key, String(item));
    }
  }
  return found;
}

/**
 * @param {string} route
 * @param {Query} query
 * @param {AbortSignal} [signal]
 */
async function request(route, query, signal) {
  const body = parameters(query);
  const url = `${route}?${body}`;
  const reply = await (
    url.length > LONGEST_URL
      ? fetch(route, { method: "POST", body, signal })
      : fetch(url, { signal })
  ).catch((error) => {
    throw signal?.aborted ? error : new Error("TensorBoard does not answer. Is it still running?");
  });
  if (!reply.ok) throw new Error((await reply.text()) || reply.statusText);
  return reply.arrayBuffer();
}

/**
 * A reply is a header's length, that JSON header, and the raw arrays that it lists.
 * @param {ArrayBuffer} buffer
 */
function unpack(buffer) {
  const length = new DataView(buffer).getUint32(0, true);
  const { arrays, ...fields } = JSON.parse(
    new TextDecoder().decode(new Uint8Array(buffer, 4, length)),
  );
  for (const [name, type, offset, size] of arrays) {
    const View = type === "uint8" ? Uint8Array : Float64Array;
    fields[name] = new View(buffer, 4 + length + offset, size);
  }
  return fields;
}

/**
 * Ask the server, whatever is cached.
 * @param {string} route
 * @param {Query} [query]
 */
export const fresh = async (route, query = {}) => unpack(await request(route, query));

/**
 * Ask about a run, unless the answer is known for this version of its data.
 * @param {string} route
 * @param {RunInfo[]} runs The run, and any other that the answer depends on.
 * @param {Query} query
 * @param {AbortSignal} [signal]
 */
export async function ask(route, runs, query, signal) {
  const full = { ...query, run: runs[0].name };
  const key = `${route} ${runs.map((run) => run.version)} ${parameters(full)}`;
  const buffer = cache.get(key) ?? (await request(route, full, signal));
  if (!cache.delete(key)) cachedBytes += buffer.byteLength;
  cache.set(key, buffer);
  for (const [oldest, { byteLength }] of cache) {
    if (cachedBytes <= CACHE_BYTES) break;
    cache.delete(oldest);
    cachedBytes -= byteLength;
  }
  return unpack(buffer);
}

/**
 * Which tensors are in view, and how they are grouped.
 * @param {Context} context
 */
export function selection({ kind, state: { search, group, pattern } }) {
  const byPattern = group === "pattern";
  return { kind, search, group: byPattern ? "" : group, pattern: byPattern ? pattern : "" };
}

/**
 * The zoom range, cut into about one interval for every three pixels.
 * @param {Context} context
 * @param {number} pixels
 */
export const intervals = ({ range }, pixels) => ({
  start: Math.floor(range[0]),
  stop: Math.ceil(range[1]),
  bins: Math.max(10, Math.floor(pixels / 30) * 10),
});

/**
 * @param {Context} context
 * @param {Query} query
 * @param {RunInfo[]} [runs]
 * @returns {Promise<Series>}
 */
export function getSeries(context, query, runs = [context.run]) {
  const full = { ...selection(context), statistic: context.statistic, ...query };
  return ask("series", runs, full, context.signal);
}

/**
 * @param {Context} context
 * @param {Query} query
 * @param {RunInfo} [run]
 * @returns {Promise<Snapshot>}
 */
export function getSnapshot(context, query, run = context.run) {
  return ask("step", [run], { ...selection(context), ...query }, context.signal);
}

/**
 * @param {Context} context
 * @param {Query} query
 * @returns {Promise<Histograms>}
 */
export const getHistograms = (context, query) =>
  ask("histograms", [context.run], query, context.signal);
