// Line charts of the last minutes. The broker keeps no history, so a chart remembers what it has been shown.

import { h, morph, svg } from "./dom.js";
import { duration } from "./format.js";

/**
 * A value is missing where there was nothing to measure.
 * @typedef {{ time: number, values: (number | undefined)[] }} Sample
 * @typedef {{ id: string, title: string, series: [label: string, value: number | undefined][], format: (value: number) => string, least?: number }} Chart
 * @typedef {{ samples: Sample[], pointer?: number }} History
 */

const SPANS_MS = [60_000, 120_000, 300_000, 600_000];
/** Samples further apart than this are not joined. */
const GAP_MS = 20_000;
const HISTORIES_MAX = 64;
const [WIDTH, HEIGHT, GRID_LINES] = [1000, 100, 4];

/** @type {Map<string, History>} */
const histories = new Map();

export const forgetHistories = () => histories.clear();

/**
 * The least round top of the scale, which the grid divides into round steps too.
 * @type {(highest: number) => number}
 */
const scaleTop = (highest) => {
  const unit = 10 ** Math.floor(Math.log10(highest / GRID_LINES));
  return GRID_LINES * unit * ([1, 2, 3, 5].find((step) => step * unit * GRID_LINES >= highest) ?? 10);
};

/**
 * The stretches of one series that have no gap, as points.
 * @type {(samples: Sample[], series: number, place: (time: number, value: number) => number[]) => number[][][]}
 */
const stretches = (samples, series, place) => {
  /** @type {number[][][]} */
  const all = [[]];
  samples.forEach(({ time, values }, at) => {
    const value = values[series];
    if (value === undefined || time - samples[at - 1]?.time > GAP_MS) all.push([]);
    if (value !== undefined) all.at(-1)?.push(place(time, value));
  });
  return all.filter((points) => points.length);
};

/** @type {(spec: Chart, history: History) => HTMLElement} */
const draw = (spec, history) => {
  const { title, series, format, least = 4 } = spec;
  const { samples, pointer } = history;
  const latest = samples[samples.length - 1];
  const span = SPANS_MS.find((span) => span >= latest.time - samples[0].time) ?? SPANS_MS[SPANS_MS.length - 1];
  const top = scaleTop(Math.max(least, ...samples.flatMap(({ values }) => values.map((value) => value ?? 0))));
  const x = (/** @type {number} */ time) => Math.round(WIDTH * (1 - (latest.time - time) / span));
  const away = (/** @type {Sample} */ { time }) => Math.abs(x(time) - WIDTH * (pointer ?? 1));
  const chosen = samples.reduce((best, sample) => (away(sample) <= away(best) ? sample : best));

  const lines = series.map((_, at) => {
    const parts = stretches(samples, at, (time, value) => [x(time), Number((HEIGHT * (1 - value / top)).toFixed(1))]);
    const area = parts.map((points) => `M${points[0][0]},${HEIGHT}L${points.join(" ")}V${HEIGHT}z`);
    const line = parts.map((points) => `M${points[0]}L${points.join(" ")}`);
    return svg(
      "g",
      { class: `series-${at}` },
      at === 0 && svg("path", { class: "area", d: area.join("") }),
      svg("path", { class: "line", d: line.join("") }),
    );
  });
  const steps = Array.from({ length: GRID_LINES + 1 }, (_, at) => at / GRID_LINES);
  /** @type {(event: PointerEvent & { currentTarget: Element }) => void} */
  const point = ({ type, clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    history.pointer = type === "pointermove" ? (clientX - left) / width : undefined;
    const shown = currentTarget.closest("figure");
    if (shown) morph(shown, draw(spec, history));
  };
  const legend = series.map(([label], at) => {
    const value = chosen.values[at];
    return h("li", { class: `series-${at}` }, label, h("b", {}, value === undefined ? "–" : format(value)));
  });
  return h(
    "figure",
    { class: "card chart" },
    h("figcaption", {}, h("h2", {}, title), h("ul", {}, legend)),
    h(
      "div",
      { class: "scale", "aria-hidden": "true" },
      steps.map((step) => h("span", {}, step === 1 ? "0" : format(top * (1 - step)))),
    ),
    svg(
      "svg",
      {
        viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
        preserveAspectRatio: "none",
        "aria-hidden": "true",
        onpointermove: point,
        onpointerleave: point,
      },
      svg("path", { class: "grid", d: steps.map((step) => `M0,${step * HEIGHT}H${WIDTH}`).join("") }),
      lines.reverse(),
      pointer !== undefined && svg("path", { class: "cursor", d: `M${x(chosen.time)},0V${HEIGHT}` }),
    ),
    h(
      "div",
      { class: "times", "aria-hidden": "true" },
      [
        `${duration(span)} ago`,
        `${duration(span / 2)} ago`,
        pointer === undefined ? "now" : new Date(chosen.time).toLocaleTimeString(),
      ].map((text) => h("span", {}, text)),
    ),
  );
};

/**
 * Adds the series' present values to the history under `id`, and draws that.
 * @type {(spec: Chart) => Child}
 */
export const chart = (spec) => {
  const [time, history] = [Date.now(), histories.get(spec.id) ?? { samples: [] }];
  history.samples = history.samples.filter((sample) => time - sample.time <= SPANS_MS[SPANS_MS.length - 1]);
  history.samples.push({ time, values: spec.series.map(([, value]) => value) });
  histories.delete(spec.id);
  histories.set(spec.id, history);
  [...histories.keys()].slice(0, -HISTORIES_MAX).forEach((id) => histories.delete(id));
  return draw(spec, history);
};
