// @ts-check
// The drawings, and the words for spans of time.

import { element, tag } from "./dom.js";

/** @typedef {import("./sections.js").Pool} Pool */
/** @typedef {import("./sections.js").Stint} Stint */

/** The least that a pool's chart covers, in seconds. */
const SHORTEST_WINDOW = 60;

/** @type {(time: string) => number} */
export const seconds = (time) => Date.parse(time) / 1000;

/** @type {(length: number) => string} */
export function span(length) {
  const whole = Math.max(0, Math.floor(length));
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)}h ${Math.floor((whole % 3600) / 60)}m`;
  return `${Math.floor(whole / 86400)}d ${Math.floor((whole % 86400) / 3600)}h`;
}

/** @type {(share: number) => string} */
const percent = (share) => `${(100 * share).toFixed(2)}%`;

/**
 * Busy runners, other runners and queued jobs over time. A job whose runner is starting is in both of
 * the last two, so the queue is a line and no further layer.
 * @param {Pool} pool
 * @param {number} now
 */
export function usageChart(pool, now) {
  const samples = [...pool.usage, [now, pool.busy, pool.idle + pool.starting + pool.leaving, pool.queued]];
  const window = Math.max(SHORTEST_WINDOW, now - samples[0][0]);
  const peak = Math.max(...samples.map(([, busy, others, queued]) => Math.max(busy + others, queued)));
  const top = Math.max(peak, Math.min(pool.max, Math.max(4, 2 * peak))) * 1.1 || 1;
  /** @type {(time: number) => string} */
  const x = (time) => (100 - (100 * (now - time)) / window).toFixed(2);
  /** @type {(count: number) => string} */
  const y = (count) => (100 - (100 * count) / top).toFixed(2);
  /** @type {(height: (sample: number[]) => number) => string} */
  const line = (height) => samples.map((sample) => `${x(sample[0])},${y(height(sample))}`).join(" ");
  /** @type {(kind: string, height: (sample: number[]) => number) => Element} */
  const area = (kind, height) => element(`path.${kind}`, { d: `M${x(samples[0][0])},100 ${line(height)} 100,100Z` });
  const label = `Use of ${pool.name} over the last ${span(window)}, with a peak of ${peak}`;
  return tag(
    "figure",
    element(
      "svg.usage",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
      area("boot", ([, busy, others]) => busy + others),
      area("run", ([, busy]) => busy),
      pool.max < top && element("line.cap", { x1: 0, x2: 100, y1: y(pool.max), y2: y(pool.max) }),
      samples.some((sample) => sample[3] > 0) && element("path.queue", { d: `M${line((sample) => sample[3])}` }),
    ),
    tag("figcaption.axis", tag("span", `${span(window)} ago`), tag("span", `peak ${peak}`), tag("span", "now")),
  );
}

/**
 * When a job's wait, boot and run began, and when it ended. GitHub's clock and ours may disagree.
 * @param {Stint} stint
 * @param {number} now
 */
export function milestones({ job, placed, started, ended }, now) {
  const queued = seconds(job.queued);
  const start = Math.max(queued, seconds(started ?? job.queued));
  const boot = placed ? Math.min(Math.max(queued, seconds(placed)), start) : start;
  return { queued, boot, start, end: Math.max(start, ended ? seconds(ended) : now) };
}

/**
 * One job's bar, on an axis that runs from `from` to `to`.
 * @param {ReturnType<typeof milestones>} times
 * @param {number} from
 * @param {number} to
 */
export function bar({ queued, boot, start, end }, from, to) {
  /** @type {[string, number, number][]} */
  const parts = [["wait", queued, boot], ["boot", boot, start], ["run", start, end]];
  const label = parts.map(([kind, begin, finish]) => `${kind} ${span(finish - begin)}`).join(", ");
  const pieces = parts.filter(([kind, begin, finish]) => kind === "run" || finish > begin).map(([kind, begin, finish]) => {
    const width = Math.max((finish - begin) / (to - from), 0.003);
    const x = Math.min((begin - from) / (to - from), 1 - width);
    return element(`rect.${kind}`, { x: percent(x), width: percent(width), height: "100%", rx: 2 });
  });
  return element("svg.bar", { role: "img", "aria-label": label }, tag("title", label), pieces);
}

/** @type {(share: number) => Element} */
export const meter = (share) =>
  element("svg.meter", { "aria-hidden": "true" }, element(`rect.${share < 0.1 ? "bad" : "run"}`, { width: percent(share), height: "100%" }));
