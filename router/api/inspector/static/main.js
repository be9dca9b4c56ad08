// Keeps the page in step with the router and with its own address.

import { address } from "./address.js";
import { answerView } from "./answer.js";
import { answerPath, key, Outage, read } from "./api.js";
import { setUpBox } from "./box.js";
import { byId, clock, element, fill } from "./dom.js";
import { showFleet, showRouterAway } from "./fleet.js";
import { clearNotice, notify, showOutage } from "./notices.js";
import { markShown, setUpRecent, showAnswers, showFiltersOfAddress, showModels } from "./recent.js";
import { offerModels } from "./settings.js";
import { lock, setUpUnlock, showPage, takeKeyFromAddress } from "./unlock.js";

const POLL_MILLISECONDS = 1000;
const PATIENCE_SECONDS = 2.5; // A router that takes longer to list its workers is shown as away.
const KEY_CHANGED = "The router no longer takes this tab's key. If serve was restarted, it has printed a new address.";

const pane = byId("answer");
const welcome = pane.firstElementChild;
let shown = ""; // This is the key of the answer that the pane shows or loads. It is null if that must be tried again.
let boxAnswer = null; // The box's view and key wait here until the router lists the answer.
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
  if (!name) return fill(pane, welcome);
  const [annotation, error] = await readForPane(answerPath(name)).then((found) => [found], (failure) => [null, failure]);
  if (shown !== name) return;
  if (error instanceof Outage || error?.status === 401) shown = null;
  fill(pane, error ? element("p.banner", error.message) : answerView(name, annotation));
}

/** Only an answer that the user has asked for moves the view. */
async function goToAnswerOfAddress() {
  await showAnswerOfAddress();
  const { top } = pane.getBoundingClientRect();
  if (shown && (top < 0 || top > innerHeight / 2)) pane.scrollIntoView();
}

function choose(name) {
  address.push({ answer: name });
  return goToAnswerOfAddress();
}

async function refreshFleet() {
  const offered = key.get();
  if (!offered) return;
  try {
    const fleet = await read("api/fleet", { seconds: PATIENCE_SECONDS });
    const arriving = byId("page").hidden;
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
      return lock(byId("page").hidden ? error.message : KEY_CHANGED);
    }
    showRouterAway();
    showOutage(`${error.message} ${lastHeard ? `It last answered at ${clock(lastHeard)}. ` : ""}This page keeps trying.`);
  }
}

async function refreshAnswers() {
  // The fleet's poll is the one that tells of a router that is away, or of a wrong key.
  const { answers } = (key.get() && (await read("api/answers", { seconds: 10 }).catch(() => null))) ?? {};
  if (!answers) return;
  showAnswers(answers);
  if (boxAnswer?.view.isConnected && !address.get("answer") && answers.some((one) => one.key === boxAnswer.name)) {
    address.replace({ answer: boxAnswer.name });
    showAnswerOfAddress();
  }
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

function followAddress() {
  takeKeyFromAddress();
  showFiltersOfAddress();
  showAnswerOfAddress();
  refresh();
}

setUpUnlock(refresh);
setUpRecent(choose);
setUpBox({
  began(view) {
    address.push({ answer: "" });
    shown = "";
    markShown();
    fill(pane, view);
  },
  ended(view, name) {
    boxAnswer = { view, name };
    refreshAnswers();
  },
});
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
