// All text reaches the page as text nodes. The Content-Security-Policy forbids every other way.

export const byId = (id) => document.getElementById(id);

/** `element("li.worker.ready", "text", child, [children])`. Empty children are left out. */
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

/** Control and direction characters are spelled out, so that they can neither hide nor reorder text. */
export function visible(text) {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Cf}\u2028\u2029]/gu, (character) => {
    const code = character.codePointAt(0);
    return code < 256 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u{${code.toString(16)}}`;
  });
}

export const duration = (seconds) =>
  seconds < 1 ? `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms` : `${seconds.toFixed(2)} s`;

export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

export const card = (title, ...children) => element("section.card", element("h2", title), ...children);
