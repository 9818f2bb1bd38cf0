// Shows the view that the URL names, and asks for it again every two seconds.

import { Refusal, Route, token } from "./api.js";
import { cluster, clusters } from "./clusters.js";
import { h, harmless, update } from "./dom.js";
import { blocked, operator, operators, subscriptions } from "./operators.js";
import { capitalised, field } from "./parts.js";
import { rollout, rollouts } from "./rollouts.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{tab: string, load: (route: Route) => Promise<Child>, search?: string, selects?: boolean}} View */

const REFRESH_MS = 2000;
const TYPING_MS = 250;
const TABS = ["operators", "blocked", "rollouts", "clusters"];

/** @type {Map<string, View>} */
const VIEWS = new Map(
  Object.entries({
    operators: { tab: "operators", load: operators, search: "Package", selects: true },
    operator: { tab: "operators", load: operator, selects: true },
    subscriptions: { tab: "operators", load: subscriptions, selects: true },
    blocked: { tab: "blocked", load: blocked, search: "Package", selects: true },
    rollouts: { tab: "rollouts", load: rollouts },
    rollout: { tab: "rollouts", load: rollout },
    clusters: { tab: "clusters", load: clusters, search: "Name", selects: true },
    cluster: { tab: "clusters", load: cluster },
  }),
);

const find = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const [main, signIn, signOut] = ["main", "#sign-in", "#sign-out"].map(find);

/** Counts refreshes, so that a slow answer does not replace a later one. */
let turn = 0;
let timer = 0;
/** The route whose content is on the page. */
let shown = "none";

async function refresh() {
  clearTimeout(timer);
  const [mine, started, hash] = [++turn, performance.now(), location.hash];
  const route = new Route(hash);
  const view = VIEWS.get(route.view);
  if (!view) return location.replace("#/operators");
  const [outcome] = await Promise.allSettled([view.load(route)]);
  if (mine !== turn) return;

  const error = outcome.status === "rejected" ? outcome.reason : null;
  const status = error instanceof Refusal ? error.status : error && 503;
  if (status === 401 || status === 403) return askForToken(error.message);
  const passing = status === 429 || status >= 500;
  const trouble = error instanceof Refusal ? error.message : "The resolver does not answer.";
  // Through an outage, what was last known stays on the page.
  if (!passing || hash !== shown) {
    show(route, view, outcome.status === "fulfilled" ? outcome.value : h("p", { class: "card empty", role: "alert" }, trouble));
    shown = hash;
  }
  if (error && !(error instanceof Refusal)) console.error(error);
  main.classList.toggle("stale", passing);
  setLive(passing ? "bad" : "good", passing ? `Out of date: ${trouble}` : "Live");
  // A resolver that is slow to answer is asked less often.
  const pause = Math.max(REFRESH_MS, 2 * (performance.now() - started));
  timer = setTimeout(() => document.hidden || refresh(), Math.min(pause, 10 * REFRESH_MS));
}

/** @param {string} tone @param {string} text */
function setLive(tone, text) {
  update(find("#live"), h("span", {}, text && h("span", { class: `key ${tone}` }, text)));
}

/** @param {Route} route @param {View} view @param {Child} content */
function show(route, view, content) {
  const title = route.get("name") || capitalised(route.view);
  const tab = (/** @type {string} */ name) =>
    h("a", { href: route.to(name), "aria-current": name === view.tab && "page" }, capitalised(name));
  const filters = [
    view.search && field(route, "search", view.search),
    view.selects && field(route, "selector", "Cluster labels, such as env=prod"),
  ];
  const head = h("div", { class: "title" }, h("h1", {}, title), h("div", { class: "controls" }, filters));
  const identity = `${route.view} ${route.get("name")}`;
  if (main.firstElementChild?.getAttribute("data-key") !== identity) scrollTo(0, 0);
  update(find("nav"), h("nav", {}, TABS.map(tab)));
  update(main, h("main", {}, h("div", { "data-key": identity }, head, content)));
  document.title = `${harmless(title)} · olmfleet`;
  [signIn.hidden, signOut.hidden] = [true, !token.get()];
}

/** @param {string} refusal */
function askForToken(refusal) {
  find("#refusal").textContent = token.get() ? harmless(`Refused: ${refusal}`) : "";
  token.forget();
  main.replaceChildren();
  find("nav").replaceChildren();
  setLive("", "");
  [signIn.hidden, signOut.hidden, shown] = [false, true, "none"];
  find("#token").focus();
}

signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  const input = /** @type {HTMLInputElement} */ (find("#token"));
  token.set(input.value.trim());
  input.value = "";
  refresh();
});
signOut.addEventListener("click", () => {
  token.forget();
  refresh();
});
main.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  history.replaceState(null, "", new Route(location.hash).with({ [target.name]: target.value }));
  clearTimeout(timer);
  turn++;
  timer = setTimeout(refresh, TYPING_MS);
});
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => document.hidden || !signIn.hidden || refresh());
refresh();
