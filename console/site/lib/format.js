// Numbers, sizes and times for people.

const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/**
 * A queue that is down has no counts.
 * @type {(value: number) => string}
 */
export const count = (value) => (Number.isFinite(value) ? whole.format(Math.round(value)) : "–");

/** @type {(value: number) => string} */
export const short = (value) => compact.format(value).replace("K", "k");

/** @type {(value: number) => string} */
export const perSecond = (value) => `${short(value)}/s`;

/** @type {(value: number, noun: string) => string} */
export const counted = (value, noun) => `${count(value)} ${value === 1 ? noun : `${noun.replace(/cy$/, "cie")}s`}`;

/** @type {(value: number) => string} */
export const bytes = (value) => {
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), 5);
  return `${Number((value / 1024 ** power).toPrecision(3))} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
};

/** @type {[number, string][]} */
const UNITS = [
  [86_400_000, "d"],
  [3_600_000, "h"],
  [60_000, "min"],
  [1000, "s"],
  [1, "ms"],
  [0.001, "µs"],
];

/** @type {(ms: number) => string} */
export const duration = (ms) => {
  const [size, unit] = UNITS.find(([size]) => ms >= size) ?? [1, "ms"];
  return `${Number((ms / size).toFixed(ms / size < 10 ? 1 : 0))} ${unit}`;
};

/** @type {(stats: Rates | undefined, name: string) => number} */
export const rate = (stats, name) => stats?.[`${name}_details`]?.rate ?? 0;

/** @type {(value: unknown) => string} */
export const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** @type {(error: unknown) => string} */
export const reasonOf = (error) => (error instanceof Error ? error.message : String(error));
