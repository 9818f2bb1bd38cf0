// Rollouts by wave, and the clusters of one.

import { call } from "./api.js";
import { h } from "./dom.js";
import * as ui from "./parts.js";

/** @typedef {import("./api.js").Message} Message */
/** @typedef {import("./api.js").Route} Route */
/** @typedef {import("./dom.js").Child} Child */

const STAGES = ["done", "updating", "failed", "offline", "waiting"];

/** @param {Route} route @param {Message} rollout */
function progress(route, { name, phase, message, obstacle, release, targets = [], waves = [] }) {
  const wave = (/** @type {Message} */ it) =>
    h(
      "li",
      {},
      h("div", { class: "wave" }, h("b", {}, it.name), h("span", {}, it.done ?? 0, " of ", ui.total(it, STAGES))),
      ui.breakdown(it, STAGES, (stage) => route.to("rollout", { name, stage })),
    );
  return ui.card(
    [h("a", { href: route.to("rollout", { name }) }, name), " ", ui.badge(phase)],
    release && h("span", { class: "muted" }, `Release ${release}: `, h("code", {}, targets.join(", "))),
    h("div", { class: "notes" }, ui.message(message), obstacle && ui.message(`The latest spec waits: ${obstacle}`)),
    h("ol", { class: "waves" }, waves.map(wave)),
  );
}

/** @param {Route} route @returns {Promise<Child>} */
export async function rollouts(route) {
  /** @type {Message[]} */
  const all = (await call("ListRollouts")).rollouts ?? [];
  const unfinishedFirst = all.toSorted((a, b) => Number(a.phase === "Complete") - Number(b.phase === "Complete"));
  const none = ["There is no FleetSubscription. ", h("code", {}, "olmfleet apply"), " declares one."];
  return all.length ? unfinishedFirst.map((it) => progress(route, it)) : h("p", { class: "card empty" }, none);
}

/** @param {Route} route @returns {Promise<Child>} */
export async function rollout(route) {
  const [name, stage] = [route.get("name"), ui.capitalised(route.get("stage"))];
  const [found, page] = await Promise.all([
    call("ListRollouts", { name }),
    call("ListRolloutClusters", { name, stage, ...route.paging(ui.PAGE_SIZE) }),
  ]);
  const row = (/** @type {Message} */ it) => [
    ui.clusterLink(route, it.cluster),
    it.wave,
    h("code", {}, it.installedCsv ?? "–"),
    h("code", {}, it.target),
    [ui.badge(it.stage), ui.message(it.message)],
  ];
  const headers = ["Cluster", "Wave", "Installed", "Target", "Stage"];
  const list = ui.table(headers, (page.clusters ?? []).map(row), "No cluster is at this stage.", "subscriptions");
  return [
    progress(route, found.rollouts[0]),
    ui.card("Clusters", ui.choice(route, "stage", ["", ...STAGES]), list, ui.pager(route, page.nextPageToken)),
  ];
}
