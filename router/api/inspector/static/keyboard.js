// A list is one stop for the Tab key, however long it is, and the arrow keys move inside it.

/** The index that a key leads to, or undefined if it is no key for moving. */
export function stepped(event, index, length, [back, forward] = ["ArrowUp", "ArrowDown"]) {
  if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return undefined;
  const next = { [back]: index - 1, [forward]: index + 1, Home: 0, End: length - 1 }[event.key];
  if (next === undefined) return undefined;
  event.preventDefault();
  return Math.max(0, Math.min(next, length - 1));
}

/** Returns a function that makes a row the stop, or else keeps one, after the rows have changed. */
export function oneTabStop(list, selector) {
  const rows = () => [...list.querySelectorAll(selector)];
  function settle(preferred) {
    const all = rows();
    const wanted = [document.activeElement, preferred].find((row) => all.includes(row));
    const stop = wanted ?? all[0];
    for (const row of all) row.tabIndex = row === stop ? 0 : -1;
  }
  list.addEventListener("focusin", () => settle());
  list.addEventListener("keydown", (event) => {
    const all = rows();
    all[stepped(event, all.indexOf(event.target), all.length)]?.focus();
  });
  settle();
  return settle;
}
