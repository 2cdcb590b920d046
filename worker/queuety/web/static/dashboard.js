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

// A tab in the background costs the database nothing.
document.addEventListener("htmx:beforeRequest", (event) => {
  if (document.hidden && event.target.id === "live") event.preventDefault();
});

document.addEventListener("htmx:afterRequest", ({ detail: { xhr, successful, elt } }) => {
  const banner = document.getElementById("stale");
  const problem = new DOMParser().parseFromString(successful ? "" : xhr.responseText, "text/html");
  const cause = problem.getElementById("problem")?.textContent ?? "The dashboard does not answer.";
  banner.hidden = successful || cause === document.getElementById("problem")?.textContent;
  const text =
    elt.id === "live" ? `This page is out of date, and keeps trying. ${cause}` : `This has stopped. ${cause}`;
  if (!banner.hidden && banner.textContent !== text) banner.textContent = text;
});
