// Requests to the router. The key travels only in a header.

const STORED = "thinkrelay-admin-key";

export const key = {
  get: () => sessionStorage.getItem(STORED),
  set: (value) => sessionStorage.setItem(STORED, value),
  forget: () => sessionStorage.removeItem(STORED),
};

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function request(path, settings = {}) {
  const headers = { Authorization: `Bearer ${key.get()}`, "Content-Type": "application/json" };
  const response = await fetch(path, { ...settings, headers, cache: "no-store" });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.error?.message ?? `The router answered ${response.status}.`);
}

export const read = async (path) => (await request(path)).json();

export const answerPath = (name) => `api/answers/${encodeURIComponent(name)}`;

/** The chunks of a Chat Completions stream. */
export async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice(6));
  }
}
