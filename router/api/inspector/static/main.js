// Keeps the page in step with the router and with its own address.

import { address } from "./address.js";
import { answerView } from "./answer.js";
import { answerPath, key, Outage, read } from "./api.js";
import { setUpBox } from "./box.js";
import { byId, clock, element, fill } from "./dom.js";
import { showFleet, showRouterAway } from "./fleet.js";
import { namedExactly } from "./ids.js";
import { clearNotice, notify, showOutage } from "./notices.js";
import { markShown, scrollToShownRow, setUpRecent, showAnswers, showFiltersOfAddress, showModels } from "./recent.js";
import { offerModels } from "./settings.js";
import { fallBack, lock, setUpUnlock, showPage, takeKeyFromAddress } from "./unlock.js";

const POLL_MILLISECONDS = 1000;
const PATIENCE_SECONDS = 2.5; // A router that takes longer to list its workers is shown as away.
const KEY_CHANGED = "The router no longer takes this tab's key. If serve was restarted, it has printed a new address.";

const SENT = "sent-"; // An answer from the box has such a name until the router lists it.

const sent = new Map(); // By that name, this has the answer's `view`, and its `key` once it has ended.
const pane = byId("answer");
const welcome = pane.firstElementChild;
let shown = ""; // This is the key of the answer that the pane shows or loads. It is null if that must be tried again.
let reading = 0;
let lastHeard = null;
let mostFileBytes = Infinity;

/** A long answer takes seconds to read, and meanwhile the old one fades. */
function readForPane(path, settings) {
  pane.ariaBusy = String(++reading > 0);
  return read(path, settings).finally(() => (pane.ariaBusy = String(--reading > 0)));
}

async function showAnswerOfAddress() {
  const name = address.get("answer");
  markShown();
  if (name === shown || byId("page").hidden) return;
  shown = name;
  if (!name || name.startsWith(SENT)) return fill(pane, sent.get(name)?.view ?? welcome);
  const [annotation, error] = await readForPane(answerPath(name)).then((found) => [found], (failure) => [null, failure]);
  const meant = error?.status === 404 && namedExactly((await listAnswers()) ?? [], name);
  if (shown !== name) return;
  if (meant) return showInstead(meant.key);
  if (error instanceof Outage || error?.status === 401) shown = null;
  fill(pane, error ? element("p.banner", error.message) : answerView(name, annotation));
}

function showInstead(name) {
  address.replace({ answer: name });
  return showAnswerOfAddress();
}

/** Says whether the pane begins above the window, or below this share of its height. */
function paneIsAway(share) {
  const { top } = pane.getBoundingClientRect();
  return top < 0 || top > innerHeight * share;
}

/** Only an answer that the user has asked for moves the view, and the focus goes where the view does. */
async function goToAnswerOfAddress(takesFocus = false) {
  await showAnswerOfAddress();
  if (!shown) return;
  scrollToShownRow();
  const away = paneIsAway(1 / 2);
  if (away) pane.scrollIntoView();
  if (away || takesFocus) pane.focus({ preventScroll: true });
}

function choose(name, takesFocus) {
  address.push({ answer: name });
  return goToAnswerOfAddress(takesFocus);
}

async function refreshFleet() {
  const offered = key.get();
  if (!offered) return;
  try {
    const fleet = await read("api/fleet", { seconds: PATIENCE_SECONDS });
    const arriving = byId("page").hidden;
    key.confirm(offered);
    [lastHeard, mostFileBytes] = [Date.now(), fleet.most_file_bytes];
    showOutage("");
    showPage();
    showFleet(fleet);
    showModels(fleet.offered.map((model) => model.name));
    offerModels(fleet.offered);
    if (arriving) goToAnswerOfAddress();
    else if (shown === null) showAnswerOfAddress();
  } catch (error) {
    if (key.get() !== offered) return;
    if (error.status === 401) {
      showOutage("");
      key.drop();
      fallBack(byId("page").hidden ? error.message : KEY_CHANGED);
      return refresh();
    }
    showRouterAway();
    showOutage(`${error.message} ${lastHeard ? `It last answered at ${clock(lastHeard)}. ` : ""}This page keeps trying.`);
  }
}

// The fleet's poll is the one that tells of a router that is away, or of a wrong key.
const listAnswers = () => read("api/answers", { seconds: 10 }).then(({ answers }) => answers, () => null);

async function refreshAnswers() {
  const answers = key.get() && (await listAnswers());
  if (!answers) return;
  showAnswers(answers);
  const ended = sent.get(address.get("answer"))?.key;
  if (answers.some((one) => one.key === ended)) showInstead(ended);
}

const refresh = () => Promise.all([refreshFleet(), refreshAnswers()]);

async function poll(step) {
  if (!document.hidden) await step();
  setTimeout(poll, POLL_MILLISECONDS, step);
}

async function openFile(file) {
  clearNotice();
  if (file.size > mostFileBytes) {
    return notify(`${file.name} is larger than the ${mostFileBytes / 2 ** 20} MiB that this page opens. Use thinkrelay explain.`);
  }
  try {
    const opened = await readForPane("api/answers", { method: "POST", body: file });
    if (shown === opened.key) shown = null; // The pane may say that the router had forgotten it.
    await Promise.all([choose(opened.key), refreshAnswers()]);
  } catch (error) {
    notify(`${file.name}: ${error.message}`);
  }
}

/** The box's answer gets an address, so that Back and Forward return to it. The result takes its key at its end. */
function showSent(view) {
  const name = SENT + Date.now();
  sent.set(name, { view });
  address.push({ answer: name });
  showAnswerOfAddress();
  // The box comes first, so that Stop stays in sight if there is room for both.
  for (const part of [byId("box"), pane]) if (paneIsAway(3 / 4)) part.scrollIntoView();
  return (answerKey) => {
    sent.set(name, { view, key: answerKey });
    refreshAnswers();
  };
}

function followAddress() {
  takeKeyFromAddress();
  showFiltersOfAddress();
  goToAnswerOfAddress();
  refresh();
}

setUpUnlock(refresh);
setUpRecent(choose);
setUpBox(showSent);
byId("open-file").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => {
  if (target.files.length) openFile(target.files[0]);
  target.value = "";
};
document.ondragover = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};
document.ondrop = (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  if (!byId("page").hidden) openFile(event.dataTransfer.files[0]);
};
byId("show-terms").onclick = () => byId("terms").showModal();
byId("close-terms").onclick = () => byId("terms").close();
document.onvisibilitychange = () => document.hidden || refresh();
window.onhashchange = followAddress;

takeKeyFromAddress();
byId("search").value = address.get("search");
if (!key.get()) lock("");
poll(refreshFleet);
poll(refreshAnswers);
