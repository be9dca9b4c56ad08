// Which answers a text names, by the router's id or by the caller's.

const [NONE, PART, HELD, ANY_CASE, EXACT] = [0, 1, 2, 3, 4];
const ANSWERS_PREFIX = /^(chatcmpl-|cmpl-|resp_|msg_)/;

/** A caller's id as the router keeps it. This follows `safe_id` in telemetry/logs.py. */
const asKept = (text) => text.replace(/[^A-Za-z0-9._:/+=@-]/gu, "_").slice(0, 128);

function fit(answer, text) {
  const kept = asKept(text);
  if (text && (text.replace(ANSWERS_PREFIX, "") === answer.id || kept === answer.caller_id)) return EXACT;
  const [ours, theirs, lower] = [answer.id, answer.caller_id, text].map((one) => one.toLowerCase());
  if (theirs && kept.toLowerCase() === theirs) return ANY_CASE;
  if ((ours && lower.includes(ours)) || (theirs && lower.split(/[\s"',]+/).includes(theirs))) return HELD;
  return ours.includes(lower) || theirs.includes(kept.toLowerCase()) || theirs.includes(lower) ? PART : NONE;
}

/** A part of an id finds an answer, and so does a text that holds a whole one, such as a line of the log. */
export const hasId = (answer, text) => fit(answer, text) > NONE;

/** The first choice of the newest request among those that fit best. The newest answer comes first. */
export function closest(answers, text) {
  const best = Math.max(PART, ...answers.map((answer) => fit(answer, text)));
  const newest = answers.find((answer) => fit(answer, text) === best);
  return newest?.file ? newest : answers.findLast((answer) => !answer.file && answer.id === newest?.id);
}

export const namedExactly = (answers, text) => closest(answers.filter((answer) => fit(answer, text) === EXACT), text);
