// One answer's way across the workers: a row for each leg of each attempt.

import { card, duration, element, visible } from "./dom.js";

const ANSWERED = ["stop", "length", "stop_string", "budget"];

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
  if (decodeStart !== null) {
    const waitEnd = attempt.first_token ?? attempt.ended;
    const phases = attempt.prefill
      ? [["hand-off", decodeStart, waitEnd]]
      : [["queue", attempt.queued, attempt.started], ["prefill", decodeStart, waitEnd]];
    if (attempt.first_token !== null) phases.push(["decode", attempt.first_token, attempt.ended]);
    rows.push({ role: attempt.prefill ? "decode" : "plain", address: attempt.decode, phases });
  }
  const resumed = attempt.position ? `from token ${attempt.position}, ` : "";
  const ending = [resumed + attempt.outcome, attempt.message].filter(Boolean).join(": ");
  return rows.with(-1, { ...rows.at(-1), note: ending, failed: !ANSWERED.includes(attempt.outcome) });
}

const relayed = (handOff) =>
  handOff &&
  `relayed thinking ${handOff.thinking}, require_reasoning ${handOff.require_reasoning}, ` +
    `constraint ${handOff.constraint_mode}`;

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
  const drawn = rows.map((row) =>
    element(
      "div.leg",
      element("span.role", row.role),
      element("code", row.address),
      element("div.track", row.phases.map((phase) => bar(phase, total))),
      element(row.failed ? "small.bad" : "small.muted", visible(row.note ?? "")),
    ),
  );
  return card(["Timeline", element("span.legend", legend)], drawn);
}
