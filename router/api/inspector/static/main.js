// The key, the fleet, the list of recent answers, and which of them is shown.

import { answerView } from "./answer.js";
import { answerPath, key, read } from "./api.js";
import { setUpBox } from "./box.js";
import { byId, clock, duration, element, visible } from "./dom.js";

const POLL_MILLISECONDS = 1000;

let answers = [];
let selected = null;
let awaited = null; // the box's answer, until the router lists it
const drawn = new Map();

/** Redraws only what has changed, so that polling takes neither focus nor a selection away. */
function draw(id, data, children) {
  const signature = JSON.stringify(data);
  if (drawn.get(id) === signature) return;
  drawn.set(id, signature);
  const focused = document.activeElement.dataset.key;
  byId(id).replaceChildren(...children(data));
  for (const row of byId(id).querySelectorAll("button")) if (row.dataset.key === focused) row.focus();
}

const workerRow = (worker) =>
  element(
    `li.worker.${worker.state}`,
    element("span.role", worker.role),
    element("code", worker.address),
    element("span.muted", worker.state === "ready" ? `${worker.active} open` : worker.state),
    worker.problem && element("small.bad", visible(worker.problem)),
  );

function answerRow(answer) {
  const ending = answer.error ? element("span.chip.warn", answer.error) : element("span.chip", answer.finish_reason);
  const row = element(
    answer.suspicious.length ? "button.answer.suspicious" : "button.answer",
    element("span.preview", visible(answer.preview) || "(no output)"),
    element("span.muted", `${clock(answer.time)} · ${answer.tokens} tokens · ${duration(answer.seconds)}`),
    element(
      "span.chips",
      ending,
      answer.attempts > 1 && element("span.chip.warn", `${answer.attempts} attempts`),
      answer.suspicious.map((reason) => element("span.chip.alarm", `⚠ ${reason}`)),
    ),
  );
  row.dataset.key = answer.key;
  row.ariaCurrent = String(answer.key === selected);
  row.onclick = () => select(answer.key);
  return element("li", row);
}

function drawRecent() {
  const only = byId("only-suspicious").checked;
  const shown = answers.filter((answer) => !only || answer.suspicious.length);
  const none = element("li.empty", only ? "Nothing suspicious." : "No requests yet.");
  draw("recent", [shown, selected, only], () => (shown.length ? shown.map(answerRow) : [none]));
}

async function select(name) {
  [selected, awaited] = [name, null];
  drawRecent();
  const view = await read(answerPath(name)).then(
    (annotation) => answerView(name, annotation),
    (error) => element("p.banner", error.message),
  );
  if (selected === name) byId("answer").replaceChildren(view);
}

function lock(reason) {
  key.forget();
  byId("refusal").textContent = reason;
  byId("page").hidden = true;
  byId("unlock").hidden = false;
  byId("key").focus();
}

function showStatus(text, good) {
  byId("status").textContent = text;
  byId("status").className = good ? "ready" : "down";
}

async function refresh() {
  const offered = key.get();
  if (!offered) return;
  let fleet;
  try {
    [fleet, { answers }] = await Promise.all([read("../admin/workers"), read("api/answers")]);
  } catch (error) {
    if (error.status !== 401) showStatus("no answer from the router", false);
    else if (key.get() === offered) lock(error.message);
    return;
  }
  byId("unlock").hidden = true;
  byId("page").hidden = false;
  draw("model", [fleet.model, fleet.format], ([model, format]) => [model, element("span.chip", `format ${format}`)]);
  const load = `${fleet.open_requests} open · ${fleet.queued} queued`;
  showStatus(`${fleet.ready ? "ready" : "not ready"} · ${load}`, fleet.ready);
  draw("fleet", fleet.workers, (all) => (all.length ? all.map(workerRow) : [element("li.empty", "No workers.")]));
  drawRecent();
  if (answers.some((answer) => answer.key === awaited)) await select(awaited);
}

function open(offered) {
  if (!/^[ -~]+$/.test(offered)) return lock("The admin key is wrong."); // no header could carry it
  key.set(offered);
  refresh();
}

/** `thinkrelay serve` puts the key in the fragment, which is never sent. It leaves the address at once. */
function takeKeyFromAddress() {
  const offered = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!offered) return;
  history.replaceState(null, "", location.pathname);
  open(offered);
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MILLISECONDS);
}

byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  open(byId("key").value.trim());
  byId("key").value = "";
};
byId("only-suspicious").onchange = drawRecent;
window.onhashchange = takeKeyFromAddress;
setUpBox({
  began(view) {
    selected = awaited = null;
    drawRecent();
    byId("answer").replaceChildren(view);
  },
  ended(requestId) {
    if (selected === null) awaited = `${requestId}-0`;
    refresh();
  },
});
takeKeyFromAddress();
if (!key.get()) lock("");
poll();
