// Requests to the router. The key travels only in a header, and every failure is a sentence.

const STORED = "thinkrelay-admin-keys";
const UNREACHABLE = "The router cannot be reached. It may have stopped.";
const DRAINING = "The router was told to shut down. It takes no new connections, and exits once its open requests have ended.";
const SILENT = "The router does not answer. It may be frozen or overloaded.";
const BROKEN_OFF = "The connection to the router broke before the answer had ended.";

const keys = () => JSON.parse(sessionStorage.getItem(STORED)) ?? [];
const keep = (values) => sessionStorage.setItem(STORED, JSON.stringify(values));

/** The tab keeps its earlier key until the router has taken a newer one. */
export const key = {
  get: () => keys()[0],
  offer: (value) => keep([...new Set([value, ...keys()])]),
  confirm: (value) => value === key.get() && keep([value]),
  drop: () => keep(keys().slice(1)),
};

// A router that drains answers once more on each open connection, so any reply may be the one that says so.
let draining = false;
export const isDraining = () => draining;

/** The router said no, so asking again would not help. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** No answer came from the router, which may yet come back. */
export class Outage extends Error {}

export async function request(path, settings = {}) {
  const headers = { Authorization: `Bearer ${key.get()}`, "Content-Type": "application/json" };
  const response = await fetch(path, { ...settings, headers, cache: "no-store" }).catch((error) => {
    throw new Outage(error.name === "TimeoutError" ? SILENT : draining ? DRAINING : UNREACHABLE);
  });
  if (response.ok) return response;
  const message = (await response.json().catch(() => null))?.error?.message;
  if (message) throw new Refusal(response.status, message);
  throw new Outage(`The router's address answers with status ${response.status}, and not as an inspector does.`);
}

/** The whole body, as `json` or as a `blob`. */
export async function read(path, { seconds = 60, as = "json", ...settings } = {}) {
  const signal = AbortSignal.timeout(1000 * seconds);
  const response = await request(path, { ...settings, signal });
  const body = await response[as]().catch(() => {
    throw new Outage(signal.aborted ? SILENT : BROKEN_OFF);
  });
  draining = body.draining ?? draining;
  return body;
}

export const answerPath = (name) => `api/answers/${encodeURIComponent(name)}`;

/** The chunks of a Chat Completions stream. */
export async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const piece = await reader.read().catch(() => ({ done: true }));
    if (piece.done) throw new Outage(BROKEN_OFF);
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith("data: {")) yield JSON.parse(line.slice(6));
    }
  }
}
