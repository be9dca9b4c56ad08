// The router's state in the header, and each model's workers.

import { isDraining } from "./api.js";
import { byId, draw, element } from "./dom.js";

let last = null;

const workerRow = ({ role, address, state, active, problem }) =>
  element(
    `li.worker.${state}`,
    element("span.role", role),
    element("code", address),
    element("span.muted", active || state === "ready" ? `${state} · ${active} open` : state),
    problem && element("small.bad", problem),
  );

const modelRows = ({ name, format, ready, queued, warning, workers }) =>
  element(
    "section.model",
    element(
      "h3",
      element("span", name),
      element("span.chip", `format ${format}`),
      ready === false && element("span.chip.alarm", "not ready"),
      queued > 0 && element("span.chip.warn", `${queued} queued`),
    ),
    warning && element("small.bad", warning),
    workers.length ? element("ul", workers.map(workerRow)) : element("p.empty", "No workers."),
  );

function show(text, state, models) {
  draw(byId("status"), text);
  byId("status").className = state;
  draw(byId("fleet"), models, () => models.map(modelRows));
}

export function showFleet(fleet) {
  last = fleet;
  const { models, draining } = fleet;
  const ready = models.filter((model) => model.ready).length;
  const queued = models.reduce((sum, model) => sum + model.queued, 0);
  draw(byId("load"), `${fleet.open_requests} open · ${queued} queued`);
  if (draining) show("shutting down", "draining", models);
  else if (ready === models.length) show("ready", "ready", models);
  else if (ready) show(`${ready} of ${models.length} models ready`, "warn", models);
  else show("not ready", "down", models);
}

/** Only the router knows its workers, so nothing stays green while it is away. */
export function showRouterAway() {
  const models = (last?.models ?? []).map(({ name, format, workers }) => ({
    name,
    format,
    workers: workers.map(({ role, address }) => ({ role, address, state: "unknown" })),
  }));
  draw(byId("load"), "");
  if (isDraining()) show("shutting down", "draining", models);
  else show("not answering", "down", models);
}
