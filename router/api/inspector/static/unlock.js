// The key screen.

import { address } from "./address.js";
import { key } from "./api.js";
import { byId, fill } from "./dom.js";
import { notify } from "./notices.js";

const STALE = "The router does not take the key in that address, so this tab keeps the key that it had.";

export function lock(reason) {
  fill(byId("refusal"), reason);
  fill(byId("status"));
  byId("page").hidden = true;
  byId("unlock").hidden = false;
  byId("key").focus();
}

export function showPage() {
  if (!byId("page").hidden) return;
  const typed = !byId("unlock").hidden;
  byId("unlock").hidden = true;
  byId("page").hidden = false;
  if (typed) byId("search").focus({ preventScroll: true });
}

/** After a key was refused, the page goes on with the tab's earlier one, or else locks. */
export function fallBack(reason) {
  if (key.get()) notify(STALE);
  else lock(reason);
}

function accept(offered) {
  if (/^[ -~]+$/.test(offered)) key.offer(offered);
  else fallBack("The admin key is wrong."); // No header could carry it.
}

/** `thinkrelay serve` prints an address with the key in it. The key leaves the address bar at once. */
export function takeKeyFromAddress() {
  const offered = address.get("key");
  if (!offered) return;
  address.replace({ key: "" });
  accept(offered);
}

/** The field takes a key, the printed address, or the whole printed line. */
export function setUpUnlock(offered) {
  byId("unlock").onsubmit = (event) => {
    event.preventDefault();
    const text = byId("key").value.trim();
    const fragment = text.match(/\/inspector\/?(?:#(\S*))?/);
    const found = fragment ? new URLSearchParams(fragment[1]).get("key") : text;
    byId("key").value = "";
    if (fragment && !found) return lock("That address holds no key. Enter the router's --admin-key.");
    accept(found);
    offered();
  };
  byId("key").oninput = () => fill(byId("refusal"));
}
