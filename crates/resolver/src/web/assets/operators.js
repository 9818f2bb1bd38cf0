// Operators across the fleet: all of them, one of them, and those that are blocked.

import { Refusal, call } from "./api.js";
import { h } from "./dom.js";
import { graphCard } from "./graph.js";
import * as ui from "./parts.js";

/** @typedef {import("./api.js").Message} Message */
/** @typedef {import("./api.js").Route} Route */
/** @typedef {import("./dom.js").Child} Child */

const CLUSTER_STATES = ["connected", "offline", "pending", "revoked"];
/** As many as there are shades for. */
const VERSIONS_SHOWN = 4;
const OBSTACLES_SHOWN = 3;

/** @param {Route} route @param {import("./api.js").Fields} more */
function overview(route, more) {
  return call("GetOverview", { selector: route.get("selector"), packageContains: route.get("search"), ...more });
}

/** @param {Route} route @param {string} health @param {string} [name] */
function withHealth(route, health, name) {
  return route.to("subscriptions", { health, package: name });
}

/** @param {Route} route @returns {Promise<Child>} */
export async function operators(route) {
  const fleet = await overview(route, route.paging(ui.PAGE_SIZE));
  const row = (/** @type {Message} */ it) => [
    ui.operatorLink(route, it.package),
    it.clusters,
    versions(route, it),
    ui.breakdown(it.subscriptions, ui.HEALTHS, (health) => withHealth(route, health, it.package)),
  ];
  const none = route.get("search") || route.get("selector")
    ? "No operator matches."
    : ["No cluster has a Subscription yet. ", h("code", {}, "olmfleet apply"), " declares one for the fleet."];
  const list = ui.table(["Package", "Clusters", "Versions", "Health"], (fleet.operators ?? []).map(row), none, "operators");
  const title = ui.plural(fleet.operatorCount, "operator");
  return [tiles(route, fleet), ui.card(title, null, list, ui.pager(route, fleet.nextPageToken))];
}

/** @param {Route} route @param {Message} fleet */
function tiles(route, { clusters, subscriptions, obstacles = [] }) {
  /** @param {string} title @param {number} figure @param {Child} content */
  const tile = (title, figure, content) =>
    h("section", { class: "card tile" }, h("h2", {}, title), h("div", { class: "figure" }, figure), content);
  const obstacle = (/** @type {Message} */ it) =>
    h(
      "a",
      { class: `key ${ui.tone(ui.word(it.health))}`, href: route.to("subscriptions", { cause: it.cause, package: it.package }) },
      h("b", {}, it.subscriptions),
      ` ${it.package}: ${it.cause}`,
    );
  const worst = obstacles.slice(0, OBSTACLES_SHOWN).map(obstacle);
  return h(
    "div",
    { class: "tiles" },
    tile("Clusters", ui.total(clusters, CLUSTER_STATES), ui.breakdown(clusters, CLUSTER_STATES, (state) => route.to("clusters", { state }))),
    tile("Subscriptions", ui.total(subscriptions, ui.HEALTHS), ui.breakdown(subscriptions, ui.HEALTHS, (it) => withHealth(route, it))),
    tile("Blocked or failed", ui.total(subscriptions, ["blocked", "failed"]), h("div", { class: "worst" }, worst.length ? worst : "Nothing waits for a person.")),
  );
}

/** The newest versions in shades of one colour, then all older ones together. @param {Route} route @param {Message} operator */
function versions(route, operator) {
  /** @type {Message[]} */
  const installed = operator.versions.filter((/** @type {Message} */ it) => it.version);
  const older = installed.slice(VERSIONS_SHOWN);
  const parts = installed.slice(0, VERSIONS_SHOWN).map(({ version, clusters }, age) => (
    { size: clusters, class: `age-${age}`, title: version, version }
  ));
  if (older.length) {
    const size = older.reduce((sum, it) => sum + it.clusters, 0);
    parts.push({ size, class: "idle", title: `${older.length} older`, version: "" });
  }
  const absent = operator.versions.find((/** @type {Message} */ it) => !it.version);
  if (absent) parts.push({ size: absent.clusters, class: "absent", title: "none", version: "" });
  const entry = (/** @type {typeof parts[0]} */ { title, size, version, class: shade }) => {
    const href = route.to("operator", { name: operator.package, version });
    return h("a", { class: `key ${shade}`, href }, h("b", {}, title), " (", size, ")");
  };
  return [ui.bar(parts), h("div", { class: "legend" }, parts.map(entry))];
}

/** @param {Route} route @returns {Promise<Child>} */
export async function operator(route) {
  const [name, selector, version] = ["name", "selector", "version"].map((it) => route.get(it));
  const graph = call("GetUpgradeGraph", { package: name, selector, channel: route.get("channel"), catalog: route.get("catalog") })
    .then((found) => graphCard(route, found))
    .catch((error) => {
      // Its Subscriptions are worth seeing all the more if it is in no catalog.
      if (!(error instanceof Refusal && error.status === 404)) throw error;
      return ui.card("Upgrade graph", null, h("p", { class: "empty" }, error.message));
    });
  const title = version
    ? [`Subscriptions at ${version} `, h("a", { class: "aside", href: route.with({ version: "" }) }, "show all")]
    : "Subscriptions";
  return Promise.all([graph, subscriptionCard(route, title, { package: name, installedVersion: version })]);
}

/** @param {Route} route @returns {Promise<Child>} */
export function subscriptions(route) {
  const [name, cause] = [route.get("package"), route.get("cause")];
  const title = [name || "All packages", cause && `: ${cause}`];
  return subscriptionCard(route, title, { package: name, cause });
}

/** @param {Route} route @param {Child} title @param {import("./api.js").Fields} filter */
async function subscriptionCard(route, title, filter) {
  const health = ui.enumValue("OPERATOR_HEALTH", route.get("health"));
  const page = await call("ListSubscriptions", { selector: route.get("selector"), health, ...filter, ...route.paging(ui.PAGE_SIZE) });
  const healths = !filter.cause && ui.choice(route, "health", ["", ...ui.HEALTHS]);
  return ui.card(title, healths, ui.subscriptionTable(route, page.subscriptions), ui.pager(route, page.nextPageToken));
}

/** @param {Route} route @returns {Promise<Child>} */
export async function blocked(route) {
  const { obstacles = [], obstacleCount = 0 } = await overview(route, { pageSize: 1 });
  if (!obstacles.length) return h("p", { class: "card empty" }, "Nothing is blocked, and nothing has failed.");
  const row = (/** @type {Message} */ { example, cause, clusters, package: name }) => [
    ui.operatorLink(route, name),
    h("a", { href: route.to("subscriptions", { cause, package: name }) }, ui.plural(clusters, "cluster")),
    [
      h("span", { class: "muted" }, clusters > 1 ? "Such as " : "", ui.clusterLink(route, example.cluster), ` ${example.namespace}/${example.name ?? ""}`),
      ui.message(example.message),
    ],
  ];
  const cards = [...Map.groupBy(obstacles, (/** @type {Message} */ it) => it.cause)].map(([cause, group]) =>
    ui.card(ui.badge(ui.word(group[0].health), cause), null, ui.table(["Package", "Where", "Why"], group.map(row), "", "blocked")),
  );
  const more = obstacleCount - obstacles.length;
  return [cards, more > 0 && h("p", { class: "empty" }, `And ${more} more. Filter by package or by labels to see them.`)];
}
