// The button that stops or resumes a run. It is one button, so that it keeps the keyboard's focus.

import { ask, runAddress } from "./api.js";
import { h, say } from "./dom.js";

export function controls(name) {
  const problem = h("span.problem", { role: "alert" });
  let action;

  async function onclick() {
    say(problem, "");
    await ask(`${runAddress(name)}/${action}`, {}).catch((error) => say(problem, error.message));
  }

  const button = h("button", { onclick });

  function update({ summary, link }) {
    action = summary.can_resume ? "resume" : "stop";
    button.hidden = link !== "open" || !(summary.can_resume || summary.can_stop);
    button.classList.toggle("primary", summary.can_resume);
    say(button, summary.can_resume ? "Resume" : summary.status === "stopping" ? "Stop at once" : "Stop");
  }

  return { element: h(".contents", problem, button), update };
}
