// Several runs side by side: their curves overlaid, their last figures, and how their configs differ.

import { ask, repeat, runAddress, runQuery, watchLink } from "./api.js";
import { chart, line } from "./chart.js";
import { fill, h, panel, save, say, swatch, table } from "./dom.js";
import * as format from "./format.js";
import { figureNames } from "./panel-curves.js";
import { badge } from "./panel-progress.js";
import { seriesName } from "./theme.js";

const REFRESH_MILLISECONDS = 5000;

export function showComparison(main, names) {
  document.title = "Comparison · fednode";
  const [notice, figures, results, differences] = [
    h("p.notice", { role: "alert" }),
    h(".row.comparison"),
    h("div"),
    h("div"),
  ];
  const [against, extra] = [h("select", { onchange: draw }), h("select", { onchange: draw })];
  const charts = new Map();
  let runs = [];

  const headline = () => [...new Set(runs.flatMap((run) => run.summary.headline))];
  const download = () => save("comparison.csv", new Blob([csv(runs, headline())], { type: "text/csv" }));
  fill(
    main,
    h(
      ".heading",
      h("h1", "Comparison"),
      h("span.about", format.plural(names.length, "run")),
      h(".actions", h("label.inline", "Against", against), h("label.inline", "Also show", extra)),
    ),
    notice,
    figures,
    h(".row", panel(".results", "Last figures", h("button.quiet.small", { onclick: download }, "CSV"), results)),
    h(".row", panel(".differences", "Where the configs differ", null, differences)),
  );

  function draw() {
    const wanted = [...headline(), extra.value].filter(Boolean);
    const units = new Set(runs.map((run) => run.summary.unit));
    for (const name of wanted) {
      if (!charts.has(name)) figures.append(charts.set(name, chart(name)).get(name).element);
      const logAgainst = runs.map((run) => run.plan?.log_log[name]).find(Boolean);
      const x = against.value || logAgainst || "step";
      const lines = runs.map((run, colour) => ({ label: run.summary.name, colour, ...line(run.rows, x, name) }));
      const log = Boolean(logAgainst) && lines.some(({ y }) => y.some((value) => value > 0));
      const xLabel = { step: units.size === 1 ? [...units][0] : "step", elapsed: "seconds" }[x] ?? format.words(x);
      charts.get(name).show({ lines: lines.filter(({ x }) => x.length), xLabel, logX: log, logY: log });
    }
    for (const [name, figure] of charts) figure.element.hidden = !wanted.includes(name);
  }

  async function refresh() {
    const load = async (name) => ({ ...(await ask(runAddress(name))), rows: await ask(`${runAddress(name)}/curves`) });
    const [differing, ...loaded] = await Promise.all([ask(`api/differences?${runQuery(names)}`), ...names.map(load)]);
    runs = loaded;
    const others = figureNames(runs.flatMap((run) => run.rows)).filter((name) => !headline().includes(name));
    const clocks = others.filter((name) => runs.every((run) => rises(run.rows, name)));
    offer(against, [["", "steps"], ["elapsed", "real time"], ...clocks.map((name) => [name, format.words(name)])]);
    offer(extra, [["", "nothing"], ...others.map((name) => [name, format.words(name)])]);
    draw();
    if (!results.contains(document.activeElement)) fill(results, resultTable(runs, headline()));
    if (!differences.contains(document.activeElement)) fill(differences, differenceTable(names, differing));
    say(notice, "");
    return runs.some((run) => ["starting", "running", "stopping"].includes(run.summary.status));
  }

  function tryAgain(error) {
    say(notice, error.message);
    return true;
  }

  const stop = repeat(() => refresh().catch(tryAgain), REFRESH_MILLISECONDS);
  return () => {
    stop();
    charts.forEach((figure) => figure.close());
  };
}

/** Whether a figure can serve as an x axis. */
function rises(rows, name) {
  const { y } = line(rows, "step", name);
  return y.length === rows.length && y.every((value, index) => !index || value > y[index - 1]);
}

function offer(select, options) {
  const known = new Set([...select.options].map((option) => option.value));
  select.append(...options.filter(([value]) => !known.has(value)).map(([value, text]) => h("option", { value }, text)));
}

function resultTable(runs, headline) {
  const row = ({ summary: { name, status, step, elapsed, figures } }, index) =>
    h(
      "tr",
      h("th", { scope: "row" }, swatch(seriesName(index)), h("a", { href: watchLink(name) }, name)),
      [
        badge(status),
        format.count(step),
        format.duration(elapsed),
        ...headline.map((figure) => format.figure(figure, figures[figure])),
        h(
          "a",
          { href: `${runAddress(name)}/metrics.csv`, download: true, "aria-label": `Every step of ${name} as CSV` },
          "CSV",
        ),
      ].map((cell) => h("td", cell)),
    );
  return table(["Run", "State", "Steps", "Time", ...headline.map(format.title), "Every step"], runs.map(row));
}

function differenceTable(names, differing) {
  if (!differing.length)
    return h("p.about", names.length > 1 ? "They are the same." : "Pick several runs to see this.");
  const cell = (value) => h("td", value ?? h("small", "not set"));
  const rows = differing.map(({ key, values }) => h("tr", h("th", { scope: "row" }, key), values.map(cell)));
  return table(["Key", ...names.map((name, index) => [swatch(seriesName(index)), name])], rows);
}

/** A text that a spreadsheet would take for a formula gets an apostrophe. */
function csv(runs, headline) {
  const cell = (value) =>
    typeof value === "string" ? `"${value.replace(/^(?=[=+\-@\t\r])/, "'").replaceAll('"', '""')}"` : (value ?? "");
  const row = ({ summary: run }) => [
    run.name,
    run.status,
    run.step,
    run.elapsed,
    ...headline.map((name) => run.figures[name]),
  ];
  const rows = [["run", "status", "step", "elapsed", ...headline], ...runs.map(row)];
  return rows.map((cells) => `${cells.map(cell).join(",")}\r\n`).join("");
}
