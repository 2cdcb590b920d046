// htmx fetches each page again, and Idiomorph patches it in place. This file keeps what the visitor has
// typed, ticked or opened through that, and says so when the page can no longer be brought up to date.
"use strict";

const TICKS = "input[form=chosen]";
const VISITORS_ATTRIBUTES = ["checked", "open"];

Object.assign(Idiomorph.defaults.callbacks, {
  beforeNodeMorphed: (node) => !node.hasAttribute?.("data-keep"),
  beforeAttributeUpdated: (name) => !VISITORS_ATTRIBUTES.includes(name),
  beforeNodeRemoved: (node) => {
    if (!holdsSelection(node)) return true;
    node.classList.add("left-behind");
    return false;
  },
});

// A ticked row stays when newer jobs push it off the page, and so do the buttons that act on it.
function holdsSelection(node) {
  const scope = node.id === "toolbar" ? document : node;
  return Boolean(scope.querySelector?.(`${TICKS}:checked`));
}

function showTicks() {
  const ticks = [...document.querySelectorAll(TICKS)];
  const count = ticks.filter((tick) => tick.checked).length;
  const [all, label] = ["choose-all", "chosen-count"].map((id) => document.getElementById(id));
  if (all) Object.assign(all, { checked: count && count === ticks.length, indeterminate: count % ticks.length });
  if (label) label.textContent = count ? `${count} ticked:` : "Ticked jobs:";
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "choose-all") {
    for (const tick of document.querySelectorAll(TICKS)) tick.checked = target.checked;
  }
  showTicks();
});
document.addEventListener("htmx:afterSettle", showTicks);

document.addEventListener("click", (event) => {
  const { target } = event;
  // The second half of a double click may land on the page that the first has led to.
  if (event.detail > 1 && target.closest("a, button")) return event.preventDefault();
  const tab = target.closest("[data-status]");
  if (target.id === "hold") {
    target.ariaPressed = document.body.classList.toggle("held");
  } else if (target.matches("[data-dismiss]")) {
    target.parentElement.remove();
  } else if (target.matches("[data-back]")) {
    history.back();
  } else if (tab && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    const form = document.getElementById("filters");
    form.elements.status.value = tab.dataset.status;
    form.elements.due?.remove();
    form.requestSubmit();
  }
});

// After an action the page comes back where it was, so a second click on that spot meets the same row.
const PLACE = `queuety place ${location.pathname}`;
document.addEventListener("submit", ({ target }) => {
  if (target.method === "post") sessionStorage.setItem(PLACE, scrollY);
});
if (PLACE in sessionStorage && document.querySelector("[data-dismiss]")) scrollTo(0, sessionStorage[PLACE]);
sessionStorage.removeItem(PLACE);

const PATIENCE_MS = 8000;
let overdue;

document.addEventListener("htmx:beforeRequest", (event) => {
  if (event.target.id !== "live") return;
  // A tab in the background costs the database nothing.
  if (document.hidden || document.body.classList.contains("held")) return event.preventDefault();
  overdue = setTimeout(async () => {
    const cause = await causeOfSilence();
    if (overdue) showStale(cause, true);
  }, PATIENCE_MS);
});

document.addEventListener("htmx:afterRequest", async ({ detail: { xhr, successful, elt } }) => {
  overdue = clearTimeout(overdue);
  if (successful) return showStale(null);
  const problem = new DOMParser().parseFromString(xhr.responseText, "text/html").getElementById("problem");
  const cause = problem?.textContent ?? (await causeOfSilence());
  showStale(cause === document.getElementById("problem")?.textContent ? null : cause, elt.id === "live");
});

// Its own files need no database.
async function causeOfSilence() {
  const options = { cache: "no-store", signal: AbortSignal.timeout(3000) };
  const answer = await fetch(document.querySelector("link[rel=icon]").href, options).catch(() => null);
  return answer?.ok ? "The database is slow, or does not answer." : "The dashboard does not answer.";
}

function showStale(cause, keepsTrying) {
  const banner = document.getElementById("stale");
  banner.hidden = !document.body.classList.toggle("stale", Boolean(cause));
  const text = `${keepsTrying ? "This page is out of date, and keeps trying." : "This has stopped."} ${cause}`;
  if (cause && banner.textContent !== text) banner.textContent = text;
}
