// All text reaches the page as text nodes. The Content-Security-Policy forbids every other way.

export const byId = (id) => document.getElementById(id);

/** Control and direction characters are spelled out, so that they can neither hide nor reorder text. */
export function visible(text) {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Cf}\u2028\u2029]/gu, (character) => {
    const code = character.codePointAt(0);
    return code < 256 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u{${code.toString(16)}}`;
  });
}

/** Appends nodes, texts and lists of them. Empty ones are left out, and every text is made `visible`. */
export function add(node, ...children) {
  for (const child of children.flat(Infinity)) {
    if (child) node.append(child instanceof Node ? child : visible(String(child)));
  }
  return node;
}

/** `element("li.worker.ready", "text", child, [children])` */
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  return add(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren();
  return add(node, children);
}

const drawn = new WeakMap();

/** Redraws only when `data` has changed, so that polling takes neither focus nor a selection away. */
export function draw(node, data, children = (text) => text) {
  const signature = JSON.stringify(data);
  if (drawn.get(node) === signature) return;
  drawn.set(node, signature);
  fill(node, children(data));
}

/** Gives a `select` these `[value, label]` pairs, and keeps its choice if that is among them. */
export function offer(select, choices, chosen = select.value) {
  draw(select, choices, () => choices.map(([value, label]) => Object.assign(element("option", label), { value })));
  const value = choices.some(([one]) => one === chosen) ? chosen : choices[0][0];
  if (select.value !== value) select.value = value;
}

export const card = (title, ...children) => element("section.card", element("h3", title), children);

export const button = (label, onclick) => Object.assign(element("button", label), { type: "button", onclick });

/** A region that scrolls, by the keyboard too. */
export const scrolling = (node, label) => Object.assign(node, { tabIndex: 0, role: "group", ariaLabel: label });

/** Draws both ends of a long list, and the middle on demand, so that no answer can freeze the tab. */
export function abridged(length, drawOne, { step, noun, tag = "div" }) {
  const run = (from, to) => Array.from({ length: to - from }, (_, offset) => drawOne(from + offset));
  if (length <= 3 * step) return run(0, length);
  let next = step;
  const end = length - step;
  const label = () => `Show more: ${(end - next).toLocaleString("en")} ${noun} are hidden here`;
  const more = button(label(), () => {
    gap.before(add(new DocumentFragment(), run(next, (next = Math.min(next + 4 * step, end)))));
    if (next === end) gap.remove();
    else fill(more, label());
  });
  const gap = element(`${tag}.gap`, more);
  return [run(0, step), gap, run(end, length)];
}

export const duration = (seconds) =>
  seconds < 1 ? `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms` : `${seconds.toFixed(2)} s`;

/** The date is shown too, unless it is today's. */
export function clock(time) {
  const moment = new Date(time);
  const today = moment.toDateString() === new Date().toDateString();
  return moment.toLocaleString([], { dateStyle: today ? undefined : "medium", timeStyle: "medium", hourCycle: "h23" });
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
