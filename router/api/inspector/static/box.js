// The box that sends a request, and its answer while it streams.

import { chunks, request } from "./api.js";
import { byId, card, element, visible } from "./dom.js";

const WEATHER = {
  name: "get_weather",
  description: "Get the weather forecast for a city.",
  parameters: { type: "object", properties: { city: { type: "string", maxLength: 30 } }, required: ["city"] },
};

function json(id, label) {
  try {
    return JSON.parse(byId(id).value);
  } catch (error) {
    throw new Error(`${label} must be JSON: ${error.message}`);
  }
}

function body() {
  const number = (id) => (byId(id).value === "" ? undefined : Number(byId(id).value));
  const toolChoice = byId("tool-choice").value;
  return JSON.stringify({
    messages: [{ role: "user", content: byId("message").value }],
    ...(toolChoice && { tools: json("tools", "Tools"), tool_choice: toolChoice }),
    reasoning_effort: byId("thinking").value || undefined,
    thinking_token_budget: number("budget"),
    max_tokens: number("max-tokens"),
    ...json("fields", "Other fields"),
    stream: true,
  });
}

function write(output, part, text) {
  if (!text) return;
  if (!output.lastElementChild?.classList.contains(part)) output.append(element(`span.${part}`));
  output.lastElementChild.append(visible(text));
}

async function stream(response, output) {
  for await (const chunk of chunks(response)) {
    if (chunk.error) throw new Error(chunk.error.message);
    const delta = chunk.choices.find((choice) => choice.index === 0)?.delta ?? {};
    write(output, "reasoning", delta.reasoning_content ?? delta.reasoning);
    write(output, "content", delta.content);
    for (const call of delta.tool_calls ?? []) {
      write(output, "name", call.function.name);
      write(output, "arguments", call.function.arguments);
    }
  }
}

/** `began` gets the live view, and `ended` the request's id. */
export function setUpBox({ began, ended }) {
  let running = null;

  async function send() {
    const output = element("div.output.live");
    const view = card("Live", output);
    let requestId;
    running = new AbortController();
    byId("send").textContent = "Stop";
    began(view);
    try {
      const response = await request("api/chat", { method: "POST", body: body(), signal: running.signal });
      requestId = response.headers.get("X-Request-Id");
      await stream(response, output);
    } catch (error) {
      if (!running.signal.aborted) view.append(element("p.banner", visible(error.message)));
    }
    output.classList.remove("live");
    running = null;
    byId("send").textContent = "Send";
    if (requestId) ended(requestId);
  }

  byId("tools").value = JSON.stringify([{ type: "function", function: WEATHER }], null, 2);
  byId("box").onsubmit = (event) => {
    event.preventDefault();
    if (running) running.abort();
    else send();
  };
  byId("message").onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!running) byId("box").requestSubmit();
  };
  byId("show-json").onclick = () => {
    byId("json").hidden = !byId("json").hidden;
    byId("show-json").ariaExpanded = String(!byId("json").hidden);
  };
}
