// The list of recent answers, with its search and its filters.

import { address, answerLink } from "./address.js";
import { byId, clock, count, draw, duration, element, offer } from "./dom.js";
import { closest, hasId } from "./ids.js";
import { oneTabStop } from "./keyboard.js";

const FILTERS = { search: "search", reason: "reason", model: "model-filter" };
const AIMING_MILLISECONDS = 2000;
const NOT_FOUND =
  "No answer here has that id. This router lists only its own latest answers, once they have ended, " +
  "and none that it refused. Look for the id in the log, or open the answer's capture file.";

const list = byId("recent");
const settleTabStop = oneTabStop(list, ".answer");
const rows = new Map();
let answers = [];
let servedModels = [];
let pointerMoved = -Infinity;
let seeksRow = false; // The list is to scroll to the shown answer, once that has a row.

function answerRow(answer) {
  const facts = [answer.time && clock(answer.time), count(answer.tokens, "token"), answer.attempts && duration(answer.seconds)];
  const link = element(
    answer.suspicious.length ? "a.answer.suspicious" : "a.answer",
    element("span.preview", answer.preview || "(no output)"),
    element("span.muted", facts.filter(Boolean).join(" · ")),
    (answer.caller_id || answer.id) && element("code.muted.id", answer.caller_id || answer.id),
    element(
      "span.chips",
      answer.file && element("span.chip.file", "file"),
      answer.model && element("span.chip.model-name", answer.model),
      answer.error ? element("span.chip.warn", answer.error) : answer.finish_reason && element("span.chip", answer.finish_reason),
      answer.attempts > 1 && element("span.chip.warn", `${answer.attempts} attempts`),
      answer.cache_miss && element("span.chip.warn", answer.cache_miss),
      answer.suspicious.map((reason) => element("span.chip.alarm", `⚠ ${reason}`)),
    ),
  );
  link.href = answerLink(answer.key);
  link.dataset.key = answer.key;
  return element("li", link);
}

const reasonsOf = (answer) => [...answer.suspicious, answer.cache_miss];

const sought = () => address.get("search").trim();

function matches(answer) {
  const [reason, model] = [address.get("reason"), address.get("model")];
  return (
    hasId(answer, sought()) &&
    (!model || answer.model === model) &&
    (!reason || (reason === "any" ? answer.suspicious.length : reasonsOf(answer).includes(reason)))
  );
}

function whyEmpty() {
  if (sought() && !answers.some((answer) => hasId(answer, sought()))) return NOT_FOUND;
  return answers.length ? "No answer passes these filters." : "No requests yet.";
}

function drawFilters() {
  const named = (chosen, values) => [...new Set([...values, chosen])].filter(Boolean).sort().map((one) => [one, one]);
  const [reason, model] = [address.get("reason"), address.get("model")];
  const reasons = named(reason === "any" ? "" : reason, answers.flatMap(reasonsOf));
  const models = named(model, [...servedModels, ...answers.map((answer) => answer.model)]);
  offer(byId("reason"), [["", "all answers"], ["any", "all suspicious"], ...reasons], reason);
  offer(byId("model-filter"), [["", "all models"], ...models], model);
  list.classList.toggle("one-model", models.length < 2);
}

/** Rows that stay are left where they are, so that they keep the focus. */
function drawRows(shown) {
  const kept = new Set(shown.map((answer) => answer.key));
  for (const [name, row] of rows) if (!kept.has(name) && rows.delete(name)) row.remove();
  shown.forEach((answer, place) => {
    if (!rows.has(answer.key)) rows.set(answer.key, answerRow(answer));
    if (list.children[place] !== rows.get(answer.key)) list.insertBefore(rows.get(answer.key), list.children[place] ?? null);
  });
}

/** While someone has scrolled, is aiming or is using the keys in the list, new answers wait behind a button. */
const inUse = () =>
  list.scrollTop > 0 || performance.now() - pointerMoved < AIMING_MILLISECONDS || list.querySelector(":focus-visible");

function drawList(asked) {
  const shown = answers.filter(matches);
  if (asked || !rows.size || !inUse()) drawRows(shown);
  if (asked) list.scrollTop = 0;
  const waiting = shown.filter((answer) => !rows.has(answer.key)).length;
  draw(byId("newer"), `Show ${count(waiting, "new answer")}`);
  byId("newer").hidden = !waiting;
  draw(byId("none"), rows.size ? "" : whyEmpty());
  markShown();
}

export function markShown() {
  for (const [name, row] of rows) row.firstChild.ariaCurrent = String(name === address.get("answer"));
  const row = rows.get(address.get("answer"));
  settleTabStop(row?.firstChild);
  if (!seeksRow || !row?.offsetHeight) return;
  seeksRow = false;
  // Unlike `scrollIntoView`, this moves only the list.
  const [inner, outer] = [row.getBoundingClientRect(), list.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom) list.scrollTop += inner.top - outer.top;
}

export function scrollToShownRow() {
  seeksRow = true;
  if (!rows.has(address.get("answer"))) drawList(true); // It may be waiting behind the button.
  markShown();
}

export function showAnswers(latest) {
  answers = latest;
  drawFilters();
  drawList(false);
}

export function showModels(names) {
  servedModels = names;
}

export function showFiltersOfAddress() {
  byId("search").value = address.get("search");
  drawFilters();
  drawList(true);
}

/** `choose` gets the key of the answer that the user wants to see, and whether the focus is to follow. */
export function setUpRecent(choose) {
  for (const [name, id] of Object.entries(FILTERS)) {
    byId(id).oninput = () => {
      address.replace({ [name]: byId(id).value });
      drawList(true);
    };
  }
  byId("search").onkeydown = (event) => {
    const found = event.key === "Enter" && closest(answers.filter(matches), sought());
    if (found) choose(found.key, true);
  };
  list.onpointermove = () => (pointerMoved = performance.now());
  list.onclick = (event) => {
    const link = event.target.closest(".answer");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    choose(link.dataset.key);
  };
  byId("newer").onclick = () => {
    drawList(true);
    list.querySelector(".answer").focus({ preventScroll: true });
  };
}
