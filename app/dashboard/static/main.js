// The pages of `fednode ui`. The address after # says which is shown, so a reload or a link returns to it.

import { runAddress } from "./api.js";
import { showComparison } from "./compare.js";
import { controls } from "./controls.js";
import { fill, h } from "./dom.js";
import { showRun } from "./run.js";
import { showRuns } from "./runs.js";
import { showSetup } from "./setup.js";
import { offerThemes } from "./theme.js";

const main = document.querySelector("main");
let close;

function route() {
  const [path, query] = location.hash.split("?");
  const names = new URLSearchParams(query).getAll("run");
  const page = h("div"); // a page that was left may still write to its own
  close?.();
  fill(main, page);
  if (path === "#/new") close = showSetup(page);
  else if (path === "#/watch" && names.length) close = showRun(page, runAddress(names[0]), controls(names[0]));
  else if (path === "#/compare" && names.length) close = showComparison(page, names);
  else close = showRuns(page);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = (link.hash === "#/new") === (path === "#/new") ? "page" : null;
  }
}

offerThemes(document.getElementById("theme"));
addEventListener("hashchange", () => {
  route();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
route();
