// The box that sends a request, and its answer while it streams.

import { chunks, Outage, request } from "./api.js";
import { add, byId, card, element, fill, scrolling } from "./dom.js";
import { notify } from "./notices.js";
import { requestBody, setUpSettings } from "./settings.js";

let running = null;

function write(output, part, text) {
  if (!text) return;
  if (!output.lastElementChild?.classList.contains(part)) output.append(element(`span.${part}`));
  add(output.lastElementChild, text);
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

/** Send and Stop are two buttons, so that no second click can undo the first. Neither loses the focus. */
function setRunning(controller) {
  running = controller;
  byId("send").ariaDisabled = String(Boolean(running));
  byId("stop").ariaDisabled = String(!running);
}

/** A refusal stays until the request is changed or sent again. */
function complain(error) {
  if (error instanceof Outage) notify(error.message);
  else fill(byId("box-problem"), error.message);
}

async function send(body, began) {
  const output = scrolling(element("div.output.live"), "Live output");
  const title = element("span", "Waiting for the router");
  const view = card(title, output);
  let requestId;
  setRunning(new AbortController());
  const ended = began(view);
  try {
    const response = await request("api/chat", { method: "POST", body, signal: running.signal });
    const ignored = response.headers.get("X-Ignored-Fields");
    if (ignored) fill(byId("box-problem"), `These fields had no effect, because the router does not know them: ${ignored}.`);
    requestId = response.headers.get("Request-Id");
    fill(title, "Live");
    await stream(response, output);
    fill(title, "Ended");
  } catch (error) {
    fill(title, running.signal.aborted ? "Stopped" : requestId ? "Cut off" : "Not answered");
    if (!running.signal.aborted) complain(error);
  }
  output.classList.remove("live");
  setRunning(null);
  if (requestId) ended(`${requestId}-0`);
}

/** `began` gets the live view, and returns the function that gets the key that the answer will have. */
export function setUpBox(began) {
  setUpSettings();
  setRunning(null);
  byId("box").addEventListener("input", () => fill(byId("box-problem")));
  byId("box").onsubmit = (event) => {
    event.preventDefault();
    if (running) return;
    fill(byId("box-problem"));
    try {
      send(requestBody(), began);
    } catch (error) {
      complain(error);
    }
  };
  // The first click's answer may be over before the second click comes.
  byId("send").onclick = (event) => {
    if (running || event.detail > 1) event.preventDefault();
  };
  byId("stop").onclick = () => running?.abort();
  byId("box").onkeydown = (event) => {
    if (event.key === "Escape") running?.abort();
  };
  byId("message").onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!running && !event.repeat) byId("box").requestSubmit();
  };
}
