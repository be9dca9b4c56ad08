// One answer: its tokens coloured by what they became, and the decisions at their places.

import { answerPath, request } from "./api.js";
import { card, clock, element, visible } from "./dom.js";
import { timeline } from "./timeline.js";

const PARTS = ["reasoning", "content", "name", "arguments", "framing", "unsent"];
const SHOWN_TAIL = 44;

const badge = (tag, decision, index) =>
  element(`${tag}.badge${decision.suspicious ? ".alarm" : ""}`, String(index + 1));

/** The mark in the output and the row in the list point at each other. */
function decisionPair(decision, index) {
  const mark = badge("button", decision, index);
  const move = decision.before === decision.after ? "" : ` · ${decision.before} → ${decision.after}`;
  const row = element(
    decision.suspicious ? "li.suspicious" : "li",
    badge("span", decision, index),
    element(
      "div",
      element("strong", decision.rule),
      decision.detail && element("code", visible(decision.detail)),
      element("span.muted", `token ${decision.position}${move}`),
      element("p", decision.why),
    ),
  );
  mark.title = `${decision.rule}: ${decision.why}`;
  for (const [node, other] of [[mark, row], [row, mark]]) {
    node.onmouseenter = node.onmouseleave = (event) => {
      for (const lit of [mark, row]) lit.classList.toggle("lit", event.type === "mouseenter");
    };
    node.onclick = () => other.scrollIntoView({ block: "nearest" });
  }
  return { mark, row, tokensRead: decision.tokens_read };
}

/** A run of the format's own newlines takes one line. */
function framing(text, nextToken) {
  const [nextPart, nextText] = nextToken?.spans[0] ?? [];
  const shown = visible(text).replace(/\n+/g, (run) => `${"↵".repeat(run.length)}\n`);
  return nextPart === "framing" && nextText.startsWith("\n") ? shown.replace(/\n$/, "") : shown;
}

function promptTail({ prompt_tail: tail }) {
  const shown = visible(tail.slice(-SHOWN_TAIL)).replaceAll("\n", "↵");
  const node = element("p.tail", "The prompt ends ", element("code", `…${shown}`));
  node.title = visible(tail);
  return node;
}

function output(annotation, pairs) {
  const marks = Map.groupBy(pairs, (pair) => pair.tokensRead);
  const marksAfter = (count) => (marks.get(count) ?? []).map((pair) => pair.mark);
  const node = element("div.output", marksAfter(0));
  annotation.tokens.forEach((token, position) => {
    for (const [part, text] of token.spans) {
      const shown = part === "framing" ? framing(text, annotation.tokens[position + 1]) : visible(text);
      const span = element(`span.token.${part}${position % 2 ? ".odd" : ""}`, shown);
      span.title = `token ${position} · id ${token.id} · ${part}`;
      node.append(span);
    }
    node.append(...marksAfter(position + 1));
  });
  return node;
}

function returned({ returned, request: origin }) {
  const pair = (label, ...value) => [element("dt", label), element("dd", ...value)];
  const length = [...returned.reasoning].length;
  return element(
    "dl",
    length > 0 && pair("reasoning", element("span.muted", `${length} characters`)),
    returned.content && pair("content", element("span.content", visible(returned.content))),
    returned.calls.flatMap((call) =>
      pair(
        call.complete ? "call" : "cut call",
        element("span.name", visible(call.name)),
        " ",
        element("span.arguments", visible(call.arguments)),
      ),
    ),
    origin.error ? pair("error", element("span.bad", origin.error)) : pair("finish", returned.finish_reason),
  );
}

async function download(name, button) {
  try {
    const link = element("a");
    link.href = URL.createObjectURL(await (await request(`${answerPath(name)}/capture`)).blob());
    link.download = `${name}.json`;
    link.click();
    URL.revokeObjectURL(link.href);
  } catch (error) {
    button.textContent = error.message;
  }
}

function heading(name, { request: origin, tokens, spec, prefill }) {
  const save = element("button", "Download capture");
  save.title = "For thinkrelay explain and thinkrelay replay";
  save.onclick = () => download(name, save);
  const facts = [
    clock(origin.time),
    `${origin.api}, ${origin.streamed ? "streamed" : "whole"}`,
    origin.choice > 0 && `choice ${origin.choice}`,
    `${origin.prompt_tokens} tokens in, ${tokens.length} out`,
    `prompt leaves thinking ${prefill.tail}`,
    spec.tools.length > 0 && `tool_choice ${spec.named_tool ?? spec.tool_choice}`,
  ];
  const title = element("div", element("h3", origin.id), element("p.muted", visible(facts.filter(Boolean).join(" · "))));
  return element("div.row.spread", title, save);
}

export function answerView(name, annotation) {
  const pairs = annotation.decisions.map(decisionPair);
  const used = new Set(annotation.tokens.flatMap((token) => token.spans.map(([part]) => part)));
  const legend = PARTS.filter((part) => used.has(part)).map((part) => element(`span.swatch.${part}`, part));
  const alarms = Object.entries(annotation.suspicious).map(([reason, why]) =>
    element("p.banner", element("strong", `⚠ ${reason}`), " ", why),
  );
  return element(
    "article",
    heading(name, annotation),
    alarms,
    timeline(annotation.request.attempts),
    element(
      "div.columns",
      element(
        "div",
        card(["Output", element("span.legend", legend)], promptTail(annotation), output(annotation, pairs)),
        card("Returned", returned(annotation)),
      ),
      card("Decisions", element("ol.decisions", pairs.map((pair) => pair.row))),
    ),
  );
}
