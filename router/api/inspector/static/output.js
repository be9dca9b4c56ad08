// An answer's tokens, coloured by what they became, and the parser's decisions at their places.

import { abridged, card, element, fill, scrolling, visible } from "./dom.js";
import { oneTabStop, stepped } from "./keyboard.js";

const PARTS = ["reasoning", "content", "name", "arguments", "framing", "unsent"];
const SHOWN_TAIL = 44;
const MOST_MARKS = 20; // So many decisions are marked after one token. The list has them all.
const HINT = "Point at a token, or use ← and →, for its position and id.";

function badge(decision, index) {
  const node = element(decision.suspicious ? "button.badge.alarm" : "button.badge", String(index + 1));
  Object.assign(node, { tabIndex: -1, ariaLabel: `${index + 1}: ${decision.rule}`, title: decision.why });
  node.dataset.decision = index;
  return node;
}

function decisionRow(decision, index) {
  const move = decision.before === decision.after ? "" : ` · ${decision.before} → ${decision.after}`;
  return element(
    decision.suspicious ? "li.suspicious" : "li",
    badge(decision, index),
    element(
      "div",
      element("strong", decision.rule),
      decision.detail && element("code", decision.detail),
      element("span.muted", `token ${decision.position}${move}`),
      element("p", decision.why),
    ),
  );
}

/** A run of the format's own newlines takes one line. */
function framing(text, nextToken) {
  const [nextPart, nextText] = nextToken?.spans[0] ?? [];
  const shown = text.replace(/\n+/g, (run) => `${"↵".repeat(run.length)}\n`);
  return nextPart === "framing" && nextText.startsWith("\n") ? shown.replace(/\n$/, "") : shown;
}

function promptTail(tail) {
  const node = element("p.tail", "The prompt ends ", element("code", `…${tail.slice(-SHOWN_TAIL).replaceAll("\n", "↵")}`));
  node.title = visible(tail);
  return node;
}

function tokensView({ tokens, decisions }) {
  const places = Map.groupBy(decisions.keys(), (index) => decisions[index].tokens_read);
  const marksAfter = (read) => (places.get(read) ?? []).slice(0, MOST_MARKS).map((index) => badge(decisions[index], index));
  const drawToken = (position) => [
    tokens[position].spans.map(([part, text]) => {
      const shown = part === "framing" ? framing(text, tokens[position + 1]) : text;
      const span = element(`span.token.${part}${position % 2 ? ".odd" : ""}`, shown);
      span.dataset.about = `token ${position} · id ${tokens[position].id} · ${part}`;
      return span;
    }),
    marksAfter(position + 1),
  ];
  return element("div.output", marksAfter(0), abridged(tokens.length, drawToken, { step: 2000, noun: "tokens" }));
}

/** A line that describes the token under the pointer, the finger or the arrow keys. */
function readout(output) {
  const line = Object.assign(element("p.muted.readout", HINT), { ariaLive: "polite" });
  let current = null;
  function describe(span) {
    current?.classList.remove("current");
    current = span;
    span.classList.add("current");
    fill(line, span.dataset.about);
  }
  output.onpointerover = ({ target }) => {
    if (target.dataset.about) describe(target);
  };
  output.onkeydown = (event) => {
    const spans = [...output.querySelectorAll(".token")];
    const span = spans[stepped(event, spans.indexOf(current), spans.length, ["ArrowLeft", "ArrowRight"])];
    if (!span) return;
    describe(span);
    span.scrollIntoView({ block: "nearest" });
  };
  return line;
}

/** A decision's mark in the output and its row in the list light each other, and lead to each other. */
function link(output, list) {
  const pairOf = ({ target }) => {
    const number = (target.closest("li")?.firstChild ?? target).dataset?.decision;
    return [output, list].map((node) => node.querySelector(`[data-decision="${number}"]`));
  };
  function light(event) {
    for (const node of [output, list]) node.querySelector(".lit")?.classList.remove("lit");
    if (event.type === "mouseleave") return;
    const [mark, row] = pairOf(event);
    mark?.classList.add("lit");
    row?.parentNode.classList.add("lit");
  }
  [output, list].forEach((node, side) => {
    for (const type of ["mouseover", "mouseleave", "focusin"]) node.addEventListener(type, light);
    node.onclick = (event) => pairOf(event)[1 - side]?.scrollIntoView({ block: "nearest" });
  });
}

/** The two cards: the output, and the decisions. */
export function outputAndDecisions(annotation) {
  const { tokens, decisions, prompt_tail: tail } = annotation;
  const used = new Set(tokens.flatMap((token) => token.spans.map(([part]) => part)));
  const legend = PARTS.filter((part) => used.has(part)).map((part) => element(`span.swatch.${part}`, part));
  const output = scrolling(tokensView(annotation), "Output");
  const drawRow = (index) => decisionRow(decisions[index], index);
  const list = element("ol.decisions", abridged(decisions.length, drawRow, { step: 200, noun: "decisions", tag: "li" }));
  oneTabStop(list, "button");
  link(output, list);
  return [
    card(["Output", element("span.legend", legend)], tail && promptTail(tail), output, readout(output)),
    card("Decisions", list),
  ];
}
