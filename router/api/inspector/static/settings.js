// The box's form: the request that it makes, and which of its settings would do nothing.

import { byId, draw, element, offer } from "./dom.js";

const WEATHER = {
  name: "get_weather",
  description: "Get the weather forecast for a city.",
  parameters: { type: "object", properties: { city: { type: "string", maxLength: 30 } }, required: ["city"] },
};
const EXAMPLE_TOOLS = JSON.stringify([{ type: "function", function: WEATHER }], null, 2);
const LABELS = {
  model: "Model",
  messages: "The message",
  tools: "The list of tools",
  tool_choice: "Tools",
  reasoning_effort: "Thinking",
  thinking_token_budget: "Budget",
  max_tokens: "Max tokens",
};

let models = [];

function json(id, label) {
  try {
    return JSON.parse(byId(id).value.trim() || "null");
  } catch (error) {
    throw new Error(`${label} must be JSON: ${error.message}.`);
  }
}

function otherFields() {
  const fields = json("fields", "The other fields") ?? {};
  if (typeof fields !== "object" || Array.isArray(fields)) throw new Error("The other fields must be a JSON object.");
  return fields;
}

export function requestBody() {
  const number = (id) => (byId(id).value === "" ? undefined : Number(byId(id).value));
  const toolChoice = byId("tool-choice").value;
  return JSON.stringify({
    model: byId("model").value,
    messages: [{ role: "user", content: byId("message").value }],
    ...(toolChoice && { tools: json("tools", "The tools"), tool_choice: toolChoice }),
    reasoning_effort: byId("thinking").value || undefined,
    thinking_token_budget: number("budget"),
    max_tokens: number("max-tokens"),
    ...otherFields(),
    stream: true,
  });
}

function* toolNotes(fields) {
  const [choice, text] = [byId("tool-choice").value, byId("tools").value];
  const empty = /^\s*(\[\s*\])?\s*$/.test(text);
  if ("tools" in fields) return;
  if (!choice && !empty && (text !== EXAMPLE_TOOLS || !byId("json").hidden)) {
    yield "These tools have no effect while Tools is “not offered”. Choose “auto” or “required” to send them.";
  }
  if (choice && empty) yield `Tools “${choice}” has no effect, because the list of tools is empty.`;
  else if (choice === "none") yield "With Tools “none”, the model may call none of the tools.";
}

function* thinkingNotes(fields) {
  const level = byId("thinking").selectedOptions[0].text;
  const model = models.find((one) => one.name === (fields.model ?? byId("model").value));
  const withTools = byId("tool-choice").value || fields.tools;
  const effect = model?.thinking[withTools ? "with_tools" : "without_tools"][level];
  if (!effect || "reasoning_effort" in fields || "chat_template_kwargs" in fields) return;
  const others = new Intl.ListFormat("en").format(effect.same_as.map((other) => `“${other}”`));
  if (effect.same_as.includes("default")) {
    yield `Thinking “${level}” has no effect on this model: its prompt is the same as with ${others}.`;
  } else if (level !== "default" && others) {
    yield `Thinking “${level}” gives this model the same prompt as ${others}.`;
  }
  if (!effect.may_think && byId("budget").value) yield "Budget has no effect, because the model will not think.";
}

function showNotes() {
  let fields = {};
  try {
    fields = otherFields();
  } catch {
    // Send says what is wrong with them.
  }
  const overridden = Object.keys(LABELS).filter((name) => name in fields);
  const notes = [
    ...overridden.map((name) => `${LABELS[name]} has no effect, because the other fields set ${name}.`),
    ...toolNotes(fields),
    ...thinkingNotes(fields),
  ];
  draw(byId("effects"), notes, () => notes.map((note) => element("p", note)));
}

export function offerModels(served) {
  models = served;
  offer(byId("model"), models.map(({ name }) => [name, name]));
  byId("model").parentNode.hidden = models.length < 2;
  showNotes();
}

export function setUpSettings() {
  byId("tools").value = EXAMPLE_TOOLS;
  byId("box").addEventListener("input", showNotes);
  byId("show-json").onclick = () => {
    byId("json").hidden = !byId("json").hidden;
    byId("show-json").ariaExpanded = String(!byId("json").hidden);
    showNotes();
  };
}
