// One answer's way across the workers: a row for each leg of each attempt.

import { abridged, card, duration, element } from "./dom.js";

const ENDINGS = new Map([
  ["stop", "the model ended its turn"],
  ["length", "the token limit was reached"],
  ["stop_string", "a stop string came"],
  ["budget", "the thinking budget was spent"],
  ["scored", "the prompt was scored"],
  ["cancelled", "the request ended first"],
]);
const FAILURES = new Map([
  ["rejected", "the engine found fault with the request"],
  ["mismatch", "decode cannot use this hand-off"],
  ["refused", "the worker was full or down"],
  ["failed", "the engine reported an error"],
  ["crashed", "the worker or its link died"],
  ["lease", "the hand-off was not read in time"],
  ["stall", "no token came in time"],
  ["slow_reader", "the client stopped reading"],
]);

function legs(attempt) {
  const decodeStart = attempt.prefill ? attempt.handed_off : attempt.started;
  const rows = [];
  if (attempt.prefill) {
    const phases = [
      ["queue", attempt.queued, attempt.started],
      ["prefill", attempt.started, attempt.handed_off ?? attempt.ended],
    ];
    rows.push({ role: "prefill", address: attempt.prefill, phases, note: relayed(attempt.hand_off) });
  }
  if (decodeStart !== null || !attempt.prefill) {
    const waitEnd = attempt.first_token ?? attempt.ended;
    const phases = attempt.prefill
      ? [["hand-off", decodeStart, waitEnd]]
      : [["queue", attempt.queued, attempt.started], ["prefill", decodeStart, waitEnd]];
    if (attempt.first_token !== null) phases.push(["decode", attempt.first_token, attempt.ended]);
    rows.push({ role: attempt.prefill ? "decode" : "plain", address: attempt.decode, phases });
  }
  const resumed = attempt.position ? `from token ${attempt.position}, ` : "";
  const meaning = ENDINGS.get(attempt.outcome) ?? FAILURES.get(attempt.outcome);
  const ending = [resumed + attempt.outcome, meaning].filter(Boolean).join(": ");
  const note = attempt.message ? `${ending} (${attempt.message})` : ending;
  return rows.with(-1, { ...rows.at(-1), note, failed: !ENDINGS.has(attempt.outcome) });
}

// A file may hold any JSON here.
const word = (value) => (typeof value === "string" ? value : JSON.stringify(value));

const relayed = (handOff) =>
  handOff &&
  `relayed thinking ${word(handOff.thinking)}, require_reasoning ${word(handOff.require_reasoning)}, ` +
    `constraint ${word(handOff.constraint_mode)}`;

function bar([phase, start, end], total) {
  const node = element(`span.bar.${phase}`);
  node.style.left = `${(100 * start) / total}%`;
  node.style.width = `${(100 * (end - start)) / total}%`;
  node.title = `${phase} ${duration(end - start)}`;
  return node;
}

export function timeline(attempts) {
  if (!attempts.length) return card("Timeline", element("p.empty", "No worker took this request."));
  const total = attempts.at(-1).ended;
  const rows = attempts.flatMap(legs);
  const spent = new Map();
  for (const [phase, start, end] of rows.flatMap((row) => row.phases)) {
    spent.set(phase, (spent.get(phase) ?? 0) + end - start);
  }
  const legend = [...spent].map(([phase, time]) => element(`span.swatch.${phase}`, `${phase} ${duration(time)}`));
  const drawLeg = (index) => {
    const { role, address, phases, note, failed } = rows[index];
    return element(
      "div.leg",
      element("span.role", role),
      element("code", address),
      element("div.track", phases.map((phase) => bar(phase, total))),
      element(failed ? "small.bad" : "small.muted", note),
    );
  };
  return card(["Timeline", element("span.legend", legend)], abridged(rows.length, drawLeg, { step: 20, noun: "rows" }));
}
