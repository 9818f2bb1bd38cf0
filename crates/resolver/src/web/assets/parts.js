// What several views are made of.

import { h, svg } from "./dom.js";

/** @typedef {import("./api.js").Message} Message */
/** @typedef {import("./api.js").Route} Route */
/** @typedef {import("./dom.js").Child} Child */

export const HEALTHS = ["healthy", "progressing", "blocked", "failed"];
export const PAGE_SIZE = 50;

/** The class that colours each state. All others are grey. */
const TONES = new Map(
  Object.entries({
    good: ["healthy", "connected", "done", "complete", "applied"],
    busy: ["progressing", "updating"],
    warn: ["blocked", "offline", "paused", "rolledback"],
    bad: ["failed", "halted"],
  }).flatMap(([tone, states]) => states.map((state) => [state, tone])),
);

/** @param {string} state */
export function tone(state) {
  return TONES.get(state.toLowerCase()) ?? "idle";
}

/** `connected` for `CLUSTER_STATE_CONNECTED`. @param {string} enumValue */
export function word(enumValue = "") {
  return enumValue.slice(enumValue.lastIndexOf("_") + 1).toLowerCase();
}

/** @param {string} text */
export function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {string} state @param {string} label */
export function badge(state, label = capitalised(state)) {
  return h("span", { class: `badge ${tone(state)}` }, label);
}

/** @param {number} count @param {string} noun */
export function plural(count = 0, noun = "") {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {Message | undefined} counts @param {string[]} states */
export function total(counts, states) {
  return states.reduce((sum, state) => sum + (counts?.[state] ?? 0), 0);
}

/** @typedef {{size: number, class: string, title: string}} Segment */

/** Rectangles side by side that fill 100%. One in a thousand still shows. @param {Segment[]} segments */
export function stack(segments) {
  const sum = segments.reduce((sum, { size }) => sum + size, 0);
  const present = segments.filter(({ size }) => size > 0);
  const shares = present.map(({ size }) => Math.max(size / sum, 0.012));
  const scale = 100 / shares.reduce((sum, share) => sum + share, 0);
  let x = 0;
  return present.map((segment, index) => {
    const width = shares[index] * scale;
    const box = { x: `${x}%`, width: `${width}%`, height: "100%", class: segment.class };
    x += width;
    return svg("rect", box, svg("title", {}, segment.title));
  });
}

/** @param {Message | undefined} counts @param {string[]} states @returns {Segment[]} */
export function segments(counts, states) {
  const size = (/** @type {string} */ state) => counts?.[state] ?? 0;
  return states.map((state) => ({ size: size(state), class: tone(state), title: `${size(state)} ${state}` }));
}

/** @param {Segment[]} parts */
export function bar(parts) {
  return svg("svg", { class: "bar", "aria-hidden": "true" }, stack(parts));
}

/**
 * A bar, and under it the figures in words.
 * @param {Message | undefined} counts @param {string[]} states
 * @param {(state: string) => string} [link]
 */
export function breakdown(counts, states, link) {
  const entry = (/** @type {string} */ state) =>
    h(link ? "a" : "span", { class: `key ${tone(state)}`, href: link?.(state) }, h("b", {}, counts?.[state]), ` ${state}`);
  const present = states.filter((state) => counts?.[state]);
  return [bar(segments(counts, states)), h("div", { class: "legend" }, present.map(entry))];
}

/** @param {string | undefined} timestamp */
export function ago(timestamp) {
  if (!timestamp) return "";
  const seconds = Math.max(0, (Date.now() - Date.parse(timestamp)) / 1000);
  const units = Object.entries({ d: 86_400, h: 3600, min: 60 });
  const [unit, length] = units.find(([, length]) => seconds >= length) ?? ["s", 1];
  const title = new Date(timestamp).toLocaleString();
  return h("time", { datetime: timestamp, title }, `${Math.floor(seconds / length)} ${unit} ago`);
}

/** @param {string[]} headers @param {Child[][]} rows @param {Child} whenEmpty @param {string} kind */
export function table(headers, rows, whenEmpty, kind = "") {
  if (!rows.length) return h("p", { class: "empty" }, whenEmpty);
  const head = h("tr", {}, headers.map((header) => h("th", { scope: "col" }, header)));
  const body = rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell))));
  return h("div", { class: "scroll" }, h("table", { class: kind }, h("thead", {}, head), h("tbody", {}, body)));
}

/** @param {Child} title @param {Child} controls @param {Child[]} content */
export function card(title, controls, ...content) {
  const head = h("div", { class: "card-head" }, h("h2", {}, title), h("div", { class: "controls" }, controls));
  return h("section", { class: "card" }, head, content);
}

/** @param {Route} route @param {string | undefined} nextToken */
export function pager(route, nextToken) {
  const { pages } = route;
  if (!pages.length && !nextToken) return null;
  const step = (/** @type {string} */ label, /** @type {string[] | false} */ to) =>
    h("a", { class: "button", href: to && route.with({}, to) }, label);
  return h(
    "div",
    { class: "pager" },
    step("Previous", pages.length > 0 && pages.slice(0, -1)),
    `Page ${pages.length + 1}`,
    step("Next", !!nextToken && [...pages, nextToken]),
  );
}

/** A text field for a parameter of the route. @param {Route} route @param {string} name @param {string} label */
export function field(route, name, label) {
  const text = { placeholder: label, "aria-label": label, spellcheck: "false", autocomplete: "off" };
  return h("input", { type: "search", name, value: route.get(name), "data-key": name, ...text });
}

/**
 * Links that each set a parameter of the route.
 * @param {Route} route @param {string} name @param {string[]} values "" stands for all.
 * @param {string} current @param {(value: string) => string} label
 */
export function choice(route, name, values, current = route.get(name), label = capitalised) {
  const option = (/** @type {string} */ value) =>
    h("a", { href: route.with({ [name]: value }), "aria-current": value === current && "true" }, label(value) || "All");
  return h("div", { class: "choice", role: "group", "aria-label": name }, values.map(option));
}

/** The enum value for a word, or none for none. @param {string} prefix @param {string} state */
export function enumValue(prefix, state) {
  return state && `${prefix}_${state.toUpperCase()}`;
}

/** @param {string | undefined} text */
export function message(text) {
  return text ? h("div", { class: "message" }, text) : null;
}

/** @param {Route} route @param {string} name */
export function clusterLink(route, name) {
  return h("a", { href: route.to("cluster", { name }) }, name);
}

/** @param {Route} route @param {string} name */
export function operatorLink(route, name) {
  return h("a", { href: route.to("operator", { name }) }, name);
}

/** @param {Route} route @param {Message[]} subscriptions @param {"Cluster" | "Package"} first */
export function subscriptionTable(route, subscriptions = [], first = "Cluster") {
  const row = (/** @type {Message} */ it) => [
    first === "Cluster" ? clusterLink(route, it.cluster) : operatorLink(route, it.package),
    `${it.namespace}/${it.name}`,
    it.channel ?? h("span", { class: "muted" }, "default"),
    h("code", {}, it.installedVersion ?? "–"),
    [badge(word(it.health), it.cause), word(it.health) === "healthy" ? pin(it.message) : message(it.message)],
  ];
  // All that a healthy one has to say is that it rests at its pin.
  const pin = (/** @type {string | undefined} */ title) => title && h("span", { class: "muted", title }, " pinned");
  const headers = [first, "Subscription", "Channel", "Version", "Status"];
  return table(headers, subscriptions.map(row), "No Subscription matches.", "subscriptions");
}
