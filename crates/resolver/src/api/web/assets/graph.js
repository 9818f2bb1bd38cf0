// A channel's upgrade graph: a row for each bundle, newest on top, with arrows from old to new.

import { h, svg } from "./dom.js";
import * as ui from "./parts.js";

/** @typedef {import("./api.js").Message} Message */
/** @typedef {import("./api.js").Route} Route */

export const NARROW = matchMedia("(max-width: 700px)");

/**
 * A row's height, the width of the whole, and where in a row each thing is. On a narrow screen
 * the clusters come under the version.
 */
function layout() {
  return NARROW.matches
    ? { row: 52, width: "100%", node: 48, label: { x: 66, y: 17, width: 600 }, bar: { x: 66, y: 37, width: 40 } }
    : { row: 40, width: 1160, node: 110, label: { x: 132, y: 20, width: 326 }, bar: { x: 470, y: 20, width: 300 } };
}

const RADIUS = 6;
const BAR_HEIGHT = 14;
/** So many bundles in a row that no cluster has are drawn as one. */
const GAP = 4;
const EDGE_KINDS = new Map([
  ["GRAPH_EDGE_KIND_REPLACES", "replaces"],
  ["GRAPH_EDGE_KIND_SKIPS", "skips"],
  ["GRAPH_EDGE_KIND_SKIP_RANGE", "skipRange"],
]);
const NOTES = new Map([["head", "head"], ["skipped", "skipped"], ["outside", "not in this channel"]]);

/** @param {Route} route @param {Message} graph */
export function graphCard(route, { bundles, channel, channels, catalog, catalogs = [], catalogDigest }) {
  const asWritten = (/** @type {string} */ name) => name;
  const controls = [
    catalogs.length > 1 && ui.choice(route, "catalog", catalogs, catalog, asWritten),
    ui.choice(route, "channel", channels, channel, asWritten),
  ];
  const sample = (/** @type {string} */ kind) =>
    h("span", {}, svg("svg", { width: 26, height: 8 }, svg("path", { class: `edge ${kind}`, d: "M0 4h22" })), kind);
  const source = h("span", { title: catalogDigest }, `${catalog} at `, h("code", {}, catalogDigest.slice(0, 19)));
  const foot = h("div", { class: "legend foot" }, [...EDGE_KINDS.values()].map(sample), source);
  const rows = route.get("unfold") ? bundles.map((/** @type {Message} */ it) => [it]) : fold(bundles);
  return ui.card("Upgrade graph", controls, h("div", { class: "scroll" }, draw(route, rows)), foot);
}

/** The bundles of each row. @param {Message[]} bundles @returns {Message[][]} */
function fold(bundles) {
  const stands = (/** @type {Message} */ it) => it.allClusters || ui.word(it.place) === "head";
  /** @type {Message[][]} */
  const runs = [];
  for (const bundle of bundles) {
    const last = runs.at(-1);
    if (last && !stands(last[0]) && !stands(bundle)) last.push(bundle);
    else runs.push([bundle]);
  }
  return runs.flatMap((run) => (run.length >= GAP ? [run] : run.map((bundle) => [bundle])));
}

/** @param {number} row */
function middle(row) {
  return row * layout().row + layout().label.y;
}

/** @param {Route} route @param {Message[][]} rows */
function draw(route, rows) {
  const most = Math.max(1, ...rows.map(([bundle]) => bundle.allClusters ?? 0));
  const arrow = { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 5, markerHeight: 5, orient: "auto" };
  return svg(
    "svg",
    { class: "graph", width: layout().width, height: rows.length * layout().row, role: "group", "aria-label": "Upgrade graph" },
    svg("marker", arrow, svg("path", { d: "M0 0L8 4L0 8z" })),
    rows.map((row, index) => (row.length > 1 ? gap(route, row, index) : node(route, row[0], index, most))),
    edges(rows),
  );
}

/** @param {Message[][]} rows */
function edges(rows) {
  const rowOf = new Map(rows.flatMap((row, index) => row.map((bundle) => [bundle.name, index])));
  const paths = new Map();
  for (const bundle of rows.flat()) {
    for (const { older, kind } of bundle.edges ?? []) {
      const [from, to] = [rowOf.get(older) ?? 0, rowOf.get(bundle.name) ?? 0];
      const d = curve(from, to);
      if (from === to || paths.has(d)) continue;
      const title = svg("title", {}, `${bundle.name} ${EDGE_KINDS.get(kind)} ${older}`);
      paths.set(d, svg("path", { class: `edge ${EDGE_KINDS.get(kind)}`, d, "marker-end": "url(#arrow)" }, title));
    }
  }
  return [...paths.values()];
}

/** Straight to the next row, and around those in between. @param {number} from @param {number} to */
function curve(from, to) {
  const [start, end, clear, line] = [middle(from), middle(to), RADIUS + 3, layout().node];
  if (from - to === 1) return `M${line} ${start - clear}V${end + clear}`;
  const x = line - clear;
  const reach = 1.24 * x * (1 - 0.83 ** Math.abs(from - to));
  return `M${x} ${start}C${x - reach} ${start} ${x - reach} ${end} ${x} ${end}`;
}

/** @param {Route} route @param {Message} bundle @param {number} index @param {number} most */
function node(route, bundle, index, most) {
  const { name, version = name, clusters = 0, allClusters = 0, allSubscriptions, skipRange, deprecation } = bundle;
  const { row, label, bar } = layout();
  const [top, place] = [index * row, ui.word(bundle.place)];
  const notes = [NOTES.get(place), deprecation && "deprecated", skipRange && `from ${skipRange}`].filter(Boolean);
  const width = Math.max(6, (bar.width * allClusters) / most);
  const box = { x: bar.x, y: top + bar.y - BAR_HEIGHT / 2, width, height: BAR_HEIGHT, class: "count" };
  const isChosen = name === route.get("bundle") || version === route.get("version");
  const state = [place, allClusters && "used", isChosen && "chosen"].filter(Boolean).join(" ");
  const text = svg("text", { y: label.y }, svg("tspan", { class: "version" }, version), svg("tspan", { dx: 10 }, notes.join(" · ")));
  const elsewhere = allClusters - clusters;
  const users = [
    svg("tspan", { class: "clusters" }, ui.spread(ui.total(allSubscriptions, ui.HEALTHS), allClusters)),
    elsewhere > 0 && [", ", elsewhere, " off this channel"],
  ];
  return svg(
    "a",
    { class: `row ${state}`, href: route.with({ bundle: name, version: "", absent: "", health: "" }) },
    svg("title", {}, [name, ...notes, deprecation].filter(Boolean).join("\n")),
    backdrop(index),
    svg("svg", { x: label.x, y: top, width: label.width, height: row }, text),
    allClusters > 0 && [
      svg("svg", box, ui.stack(ui.segments(allSubscriptions, ui.HEALTHS))),
      svg("text", { x: bar.x + width + 10, y: top + bar.y }, users),
    ],
  );
}

/** @param {number} index */
function backdrop(index) {
  const { row, node } = layout();
  return [
    svg("rect", { class: "band", y: index * row, width: "100%", height: row }),
    svg("circle", { cx: node, cy: middle(index), r: RADIUS }),
  ];
}

/** @param {Route} route @param {Message[]} bundles @param {number} index */
function gap(route, bundles, index) {
  const text = `${bundles.length} unused bundles, ${bundles.at(-1)?.version} to ${bundles[0].version}`;
  return svg(
    "a",
    { class: "row gap", href: route.with({ unfold: true }) },
    backdrop(index),
    svg("text", { x: layout().label.x, y: middle(index) }, text),
  );
}
