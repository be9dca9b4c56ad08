// A tool loop on the Vercel AI SDK, with its default OpenAI provider and no provider options.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const require = createRequire(`${process.env.AGENTS}/`);
const { createOpenAI } = require("@ai-sdk/openai");
const ai = require("ai");
const { z } = require("zod");

const [call, baseURL, model] = process.argv.slice(2);
const tools = {
  note: ai.tool({ inputSchema: z.object({ text: z.string() }), execute: ({ text }) => `saved ${text}` }),
  screenshot: ai.tool({
    inputSchema: z.object({ path: z.string() }),
    execute: ({ path }) => readFileSync(path, "base64"),
    toModelOutput: ({ output }) => ({
      type: "content",
      value: [{ type: "image-data", data: output, mediaType: "image/png" }],
    }),
  }),
};
const result = await ai[call]({
  model: createOpenAI({ baseURL, apiKey: "none" })(model),
  prompt: "Look around.",
  tools,
  stopWhen: ai.stepCountIs(5),
});
console.log(await result.text);
for (const step of await result.steps) {
  console.log("sent", step.request.body.input.map((item) => item.type ?? item.role).join(" "));
}
