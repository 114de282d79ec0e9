// What a config would need and how it would begin, on request: that may take seconds, and a download of its data.

import { ask } from "./api.js";
import { bars } from "./bars.js";
import { fill, h, meter, panel, say } from "./dom.js";
import * as format from "./format.js";

/** `accepted()` gives the config once the server has no problem with it. */
export function previewPanel(accepted) {
  const state = h("p.about", { role: "status" }, "Shows the memory needed, and how the data is dealt out.");
  const result = h(".result");
  let [current, previewed, busy] = ["", "", false];

  function showAge() {
    result.classList.toggle("stale", current !== previewed);
    if (previewed && !busy) say(state, current === previewed ? "" : "The config has changed since this preview.");
  }

  async function onclick() {
    if (busy) return;
    busy = true;
    const config = await accepted();
    if (config) {
      const asked = JSON.stringify(config);
      say(state, "Preparing the data and the model…");
      fill(result, shown(await ask("api/preview", { config }).catch((error) => ({ problem: error.message }))));
      previewed = asked;
    }
    busy = false;
    showAge();
  }

  return {
    element: panel(".preview", "Preview", h("button", { type: "button", onclick }, "Preview"), state, result),
    follow(config) {
      current = JSON.stringify(config);
      showAge();
    },
  };
}

function shown({ problem, memory, available, advice, nodes, steps, unit, bars: charts }) {
  if (problem) return h("p.problem", problem);
  const [bar, fits] = [meter("Share of the available memory"), memory <= available];
  bar.show(memory / available);
  bar.dataset.state = fits ? "running" : "failed";
  return [
    h(
      ".position",
      h("strong", `About ${format.bytes(memory)} of memory`),
      h("span", `${format.bytes(available)} available`),
    ),
    bar,
    h("p.about", `${format.plural(steps, unit)} on ${format.plural(nodes, "node")}`),
    !fits && h("p.problem", `It does not fit: ${advice || "use fewer nodes"}.`),
    charts.map(bars),
  ];
}
