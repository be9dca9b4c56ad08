// Sentences about what went wrong. They float above the page, so that they move nothing, and clear themselves.

import { byId, draw, fill } from "./dom.js";

const SHOWN_MILLISECONDS = 10_000;
let timer;

/** Says why something that the user just did has failed. */
export function notify(sentence) {
  fill(byId("notice"), sentence);
  clearTimeout(timer);
  timer = setTimeout(clearNotice, SHOWN_MILLISECONDS);
}

export const clearNotice = () => fill(byId("notice"));

/** This one stands for as long as the router is away. */
export const showOutage = (sentence) => draw(byId("outage"), sentence);
