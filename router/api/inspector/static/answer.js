// One answer: where it came from, what is suspicious and what to do, its prompt, and what the client got.

import { answerLink } from "./address.js";
import { answerPath, read } from "./api.js";
import { abridged, button, card, clock, count, element, scrolling } from "./dom.js";
import { notify } from "./notices.js";
import { outputAndDecisions } from "./output.js";
import { timeline } from "./timeline.js";

const PIECE = 1000; // A long text is drawn in pieces of so many characters.

function longText(text) {
  const pieces = text.match(new RegExp(`[^]{1,${PIECE}}`, "gu")) ?? [];
  return abridged(pieces.length, (index) => pieces[index], { step: 50, noun: "thousand characters" });
}

const pair = (label, ...value) => [element("dt", label), element("dd", value)];

function returned({ returned, request: origin }) {
  const { reasoning, content, calls } = returned;
  const drawCall = (index) =>
    pair(
      calls[index].complete ? "call" : "cut call",
      element("span.name", calls[index].name),
      " ",
      element("span.arguments", longText(calls[index].arguments)),
    );
  const withheld = origin?.error && !origin.streamed; // A whole answer is sent only if nothing went wrong.
  const list = element(
    "dl",
    !withheld && [
      reasoning && pair("reasoning", element("span.muted", count([...reasoning].length, "character"))),
      content && pair("content", element("span.content", longText(content))),
      abridged(calls.length, drawCall, { step: 100, noun: "calls" }),
    ],
    origin?.error ? pair("error", element("span.bad", origin.error)) : pair("finish", returned.finish_reason ?? "none"),
  );
  return card("Returned to the client", scrolling(element("div.scrolls", list), "Returned"));
}

function changesCard(changes) {
  const drawChange = (index) => {
    const [field, then, now] = changes[index];
    return pair(field, `then ${then}\nnow  ${now}`);
  };
  return card(
    "Today's parser reads this differently",
    element("p.muted", "The colours, decisions and reasons are today's. “Returned to the client” is as it was."),
    element("dl.changes", abridged(changes.length, drawChange, { step: 20, noun: "differences" })),
  );
}

function promptCard({ prompt, prompt_tail: tail, request: origin }) {
  const images = origin?.images ?? [];
  const drawImage = (index) => {
    const { media_type: type, width, height, bytes, sha256 } = images[index];
    return pair(`image ${index + 1}`, `${type}, ${width} × ${height}, ${count(bytes, "byte")}, SHA-256 ${sha256}`);
  };
  const text = prompt ?? tail;
  const shown = scrolling(element("div.output.prompt", longText(text)), "Prompt");
  const note = prompt
    ? "This is the whole prompt, as the model got it."
    : "The request was not kept, so only the prompt's end is known. A router started with --capture-requests keeps all of it.";
  const title = ["Prompt", prompt ? count([...prompt].length, "character") : "only its end"];
  if (images.length) title.push(count(images.length, "image"));
  const listed = images.length > 0 && element("dl", abridged(images.length, drawImage, { step: 20, noun: "images" }));
  return text && element("details.card", element("summary", title.join(" · ")), element("p.muted", note), shown, listed);
}

function cacheCard({ cache, request: origin }) {
  const { cause, parting } = origin.last_turn;
  const verdict = element(cause ? "span.chip.warn" : "span.chip.exact", cache.verdict);
  const there = parting && element("p.output.parting", `…${parting[0]}`, element("mark", `▶${parting[1]}…`));
  return card(["Cache", verdict], element("p.cache", cache.facts), there, cache.remedy && element("p.cache-remedy", cache.remedy));
}

async function download(name) {
  try {
    const file = await read(`${answerPath(name)}/capture`, { as: "blob" });
    const link = Object.assign(element("a"), { href: URL.createObjectURL(file), download: `${name}.json` });
    link.click();
    URL.revokeObjectURL(link.href);
  } catch (error) {
    notify(`The capture was not downloaded. ${error.message}`);
  }
}

function heading(name, { request: origin, model, format, tokens, spec, prefill }) {
  const facts = [
    origin && clock(origin.time),
    model,
    `format ${format}`,
    origin && `${origin.api}, ${origin.streamed ? "streamed" : "whole"}`,
    origin?.choice > 0 && `choice ${origin.choice}`,
    origin ? `${count(origin.prompt_tokens, "token")} in, ${tokens.length} out` : count(tokens.length, "token"),
    `prompt leaves thinking ${prefill.tail}`,
    spec.tools.length > 0 && `${count(spec.tools.length, "tool")}, tool_choice ${spec.named_tool ?? spec.tool_choice}`,
  ];
  const link = Object.assign(element("a", origin?.id || "A capture with no request"), { href: answerLink(name) });
  link.title = "This answer's address, which holds no key";
  const save = button("Download capture", () => download(name));
  save.title = "For thinkrelay explain and thinkrelay replay";
  const title = element(
    "div",
    element("h2.id", link),
    origin?.caller_id && element("p.caller", "The caller's id is ", element("code", origin.caller_id)),
    element("p.muted", facts.filter(Boolean).join(" · ")),
  );
  return element("div.row.spread.heading", title, save);
}

function alarms({ suspicious, remedies }) {
  return Object.entries(suspicious).map(([reason, why]) =>
    element("div.banner", element("p", element("strong", `⚠ ${reason}`), " ", why), element("p.remedy", remedies?.[reason])),
  );
}

export function answerView(name, annotation) {
  const [output, decisions] = outputAndDecisions(annotation);
  return element(
    "article",
    heading(name, annotation),
    alarms(annotation),
    annotation.changes.length > 0 && changesCard(annotation.changes),
    annotation.request && timeline(annotation.request.attempts),
    annotation.cache && cacheCard(annotation),
    promptCard(annotation),
    element("div.columns", element("div", output, returned(annotation)), decisions),
  );
}
