// The page that sets a run up: a shipped config to start from, the form, and what the server makes of it.

import { ask, watchLink } from "./api.js";
import { fill, h, panel, save, say } from "./dom.js";
import { control, controls, isMapping, problemLine, valueAt, written } from "./fields.js";
import * as format from "./format.js";
import { previewPanel } from "./preview.js";

const CHECK_MILLISECONDS = 250; // after the last key
const FIRST_PRESET = "quickstart";

export function showSetup(main) {
  document.title = "New run · fednode";
  ask("api/forms").then(
    (forms) => fill(main, setup(forms)),
    (error) => fill(main, h("p.notice", { role: "alert" }, error.message)),
  );
}

function setup({ workloads, presets }) {
  const [sections, about, file] = [
    h(".sections"),
    h("small"),
    h("pre.output", { tabindex: 0, "aria-label": "The config" }),
  ];
  const notice = h("p.notice", { role: "alert" });
  const name = h("input", {
    id: "key:name",
    placeholder: "automatic",
    autocomplete: "off",
    oninput: changed,
    "aria-describedby": "problem:name",
  });
  const starts = [
    ...presets,
    ...workloads.map(({ name }) => ({ name: `${name} defaults`, about: "", config: { workload: name } })),
  ];
  const options = (workload) =>
    starts.filter((start) => start.config.workload === workload).map((start) => h("option", start.name));
  const menu = h(
    "select",
    { id: "preset", onchange: () => begin(menu.value) },
    workloads.map(({ name }) => h("optgroup", { label: name }, options(name))),
  );
  const preview = previewPanel(async () => (await accepted()) && config);
  let [config, timer, checks] = [null, 0, 0];

  function begin(preset, edited) {
    const start = starts.find((start) => start.name === preset) ?? starts[0];
    config = (start.name === preset && edited) || structuredClone(start.config);
    menu.value = start.name;
    say(about, start.about);
    const shipped = presets.map((preset) => preset.config).filter(({ workload }) => workload === config.workload);
    const suggestions = (path) =>
      shipped.map((other) => valueAt(other, path)).filter((value) => typeof value === "string");
    const { fields } = workloads.find(({ name }) => name === config.workload);
    fill(sections, layout(fields, shipped, { config, changed, suggestions }));
    changed();
  }

  function changed() {
    sessionStorage.setItem("draft", JSON.stringify([menu.value, config]));
    preview.follow(config);
    clearTimeout(timer);
    timer = setTimeout(check, CHECK_MILLISECONDS);
  }

  /** Shows each problem at its field, and returns the server's report. */
  async function check() {
    clearTimeout(timer);
    const turn = ++checks;
    const report = await ask("api/check", { config, name: name.value.trim() }).catch((error) =>
      say(notice, error.message),
    );
    if (!report || turn !== checks) return report;
    const named = report.name_problem ? [{ key: "name", text: report.name_problem }] : [];
    say(notice, place(form, [...report.problems, ...report.refusals, ...named]).join(" "));
    say(file, report.yaml);
    if (report.resolved) showDefaults(sections, config, report.resolved);
    return report;
  }

  /** Whether the server would run the config. If not, the focus goes to the first field at fault. */
  async function accepted(withName = false) {
    const report = await check();
    const fine = report && !report.problems.length && !report.refusals.length && !(withName && report.name_problem);
    if (!fine) form.querySelector("[aria-invalid=true]")?.focus();
    return fine;
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    try {
      if (await accepted(true))
        location.hash = watchLink((await ask("api/runs", { config, name: name.value.trim() })).name);
    } catch (error) {
      say(notice, error.message);
    }
    form.ariaBusy = null;
  }

  async function download() {
    const report = await check();
    if (report?.problems.length) form.querySelector("[aria-invalid=true]")?.focus();
    else if (report)
      save(`${name.value.trim() || "config"}.yaml`, new Blob([report.yaml], { type: "application/yaml" }));
  }

  const first = h(
    ".panel",
    h(
      ".fields.wide",
      h(".field", h("label", { for: menu.id }, "Start from"), menu, about),
      h(".field", h("label", { for: name.id }, "Name of the run"), name, problemLine(["name"])),
    ),
  );
  const buttons = h(
    ".buttons",
    h("button.primary", "Start the run"),
    h("button", { type: "button", onclick: download }, "Download the config"),
  );
  const side = h("aside", panel("", "Config", null, file, notice, buttons), preview.element);
  const form = h("form.setup", { onsubmit, novalidate: true }, h(".sections", first, sections), side);
  begin(...(JSON.parse(sessionStorage.getItem("draft")) ?? [FIRST_PRESET]));
  return [h(".heading", h("h1", "New run"), h("span.about", "An empty field keeps the default that it shows.")), form];
}

/** In a main section, the keys that no shipped config sets are folded away. */
function layout(fields, shipped, draft) {
  const section = (field, folding) => {
    const path = [field.name];
    const isSet = (entry) => shipped.some((config) => valueAt(config, [...path, entry.name]) !== undefined);
    const own = field.fields.filter((entry) => !(folding && entry.advanced));
    const rare = folding ? own.filter((entry) => !isSet(entry) && entry.type !== "choice") : [];
    const folded = rare.length > 3 && rare.length < own.length ? rare : [];
    const shown = own.filter((entry) => !folded.includes(entry)).sort((a, b) => folding && isSet(b) - isSet(a));
    const more =
      folded.length > 0 && h("details", h("summary", `${folded.length} more settings`), controls(folded, path, draft));
    return panel("", format.title(field.name), null, problemLine(path), controls(shown, path, draft), more);
  };
  const [main, advanced] = [false, true].map((wanted) => fields.filter((field) => field.advanced === wanted));
  const lifted = main.flatMap((outer) =>
    (outer.fields ?? []).filter((field) => field.advanced).map((field) => [field, [outer.name, field.name]]),
  );
  const alone = [
    ...advanced.filter((field) => field.type !== "section").map((field) => [field, [field.name]]),
    ...lifted,
  ];
  const further = [
    advanced.filter((field) => field.type === "section").map((field) => section(field, false)),
    alone.map(([field, path]) => panel("", format.title(field.name), null, h(".fields", control(field, path, draft)))),
  ];
  const loose = main
    .filter((field) => field.type !== "section")
    .sort((a, b) => (b.type === "choice") - (a.type === "choice"));
  const topics = h(
    "small",
    [...advanced, ...lifted.map(([field]) => field)].map((field) => format.words(field.name)).join(", "),
  );
  return [
    panel("", "Experiment", null, controls(loose, [], draft)),
    main.filter((field) => field.type === "section").map((field) => section(field, true)),
    h("details.advanced", h("summary", "Advanced ", topics), h(".sections", further)),
  ];
}

/** A problem goes to its key's field, or else to the nearest one above it. Returns those with no place. */
function place(form, problems) {
  const lines = new Map([...form.querySelectorAll(".problem[data-key]")].map((line) => [line.dataset.key, line]));
  const [texts, homeless] = [new Map(), []];
  for (let { key, text } of problems) {
    while (key && !lines.has(key)) key = key.split(".").slice(0, -1).join(".");
    if (key) texts.set(key, text.startsWith(`${key} `) ? `This ${text.slice(key.length + 1)}` : text);
    else homeless.push(text);
  }
  for (const [key, line] of lines) {
    const input = line.parentElement.querySelector(":scope > input, :scope > select");
    if (input) input.ariaInvalid = String(texts.has(key));
    say(line, texts.get(key) ?? "");
    for (let fold = texts.has(key) && line.closest("details"); fold; fold = fold.parentElement.closest("details"))
      fold.open = true;
  }
  return homeless;
}

/** Some defaults follow from other keys, so the server's are shown rather than the schema's. */
function showDefaults(sections, config, resolved) {
  for (const input of sections.querySelectorAll("input[name], select[name]")) {
    const path = input.name.split(".");
    const value = valueAt(resolved, path);
    if (value === undefined || valueAt(config, path) !== undefined) continue;
    if (input.tagName === "INPUT") input.placeholder = written(value);
    else if (!isMapping(value) && [...input.options].some((option) => option.value === written(value)))
      input.value = written(value);
  }
}
