// @ts-check
// One function for each section of the page. The types are those of src/report/schema.rs.

import { bar, meter, milestones, seconds, span, usageChart } from "./charts.js";
import { element, link, tag } from "./dom.js";

/** @template T @typedef {{total: number, rows: T[]}} Rows */
/** @typedef {string | null} Optional */
/** @typedef {{code: string, outlook: string, text: string, advice: string}} Explanation */
/** @typedef {{queued: number, oldest: Optional, starting: number, idle: number, busy: number, leaving: number}} Counts */
/** @typedef {{hits: number, misses: number, saved_seconds: number, idle_seconds: number}} Ahead */
/** @typedef {Counts & {name: string, labels: string[], max: number, usage: number[][], ahead: Ahead | null, ahead_paused: string | null}} Pool */
/** @typedef {{id: number, name: string, repository: string, labels: string[], url: Optional, queued: string}} Job */
/** @typedef {{job: Job, pool: Optional, reason: Explanation}} Waiting */
/** @typedef {{pool: Optional, node: Optional}} Place */
/** @typedef {Place & {name: string, state: string, detail: Optional, url: Optional, since: string, job: Job | null}} Runner */
/** @typedef {Place & {job: Job, runner: string, placed: Optional, started: Optional, ended: Optional, exit: Optional}} Stint */
/** @typedef {Place & {at: string, runner: string, url: Optional, cause: string, text: string}} Failure */
/** @typedef {{millicores: number, memory: number}} Usage */
/** @typedef {{shape: string, job: string, peak: Usage | null, reserved: Usage, runs: number, out_of_memory: number, change: Optional}} SizeAdvice */
/**
 * @typedef {object} Report
 * @property {string} name
 * @property {string} version
 * @property {string} now
 * @property {string} since
 * @property {boolean} is_draining
 * @property {Explanation[]} problems
 * @property {Explanation[]} notes
 * @property {{url: string, read: Optional, quota: {limit: number, remaining: number, resets: string} | null}} github
 * @property {Pool[]} pools
 * @property {Counts} totals
 * @property {Rows<Waiting>} queue
 * @property {Rows<Runner>} runners
 * @property {Rows<Stint>} jobs
 * @property {Rows<Failure>} failures
 * @property {Rows<SizeAdvice>} sizing
 * @property {string[]} unmeasured
 */
/** @typedef {(...fields: unknown[]) => boolean} Filter */
/** @typedef {(report: Report, matches: Filter) => Element | false} Section */
/** @typedef {import("./dom.js").Child} Child */

/** In the order of the page. @type {Section[]} */
export const SECTIONS = [overview, problems, notes, queue, pools, timeline, failures, runners, sizing, footer];

const JOBS_A_GROUP = 6;
const TIMELINE_ROWS = 20;

/** @type {(number: number, noun: string) => string} */
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
/** @type {(report: Report, time: string) => string} */
const since = (report, time) => span(seconds(report.now) - seconds(time));
/** @type {(...facts: Child[]) => string} */
const joined = (...facts) => facts.filter(Boolean).join(" · ");
/** Ids are for pasting into the filter. @type {(job: Job | null) => unknown[]} */
const searchable = (job) => (job ? [job.id, job.name, job.repository, job.labels] : []);
/** Backticks mark code, as in the daemon's messages. @type {(text: string) => Child[]} */
const prose = (text) =>
  (text.charAt(0).toUpperCase() + text.slice(1)).split("`").map((piece, at) => (at % 2 ? tag("code", piece) : piece));
/** @type {(text: string) => Element} */
const empty = (text) => tag("p.empty", text);
/** @type {(shown: number, list: Rows<unknown>) => string} */
const extent = (shown, { total }) => (shown < total ? `${shown} of ${total.toLocaleString("en")}` : total ? `${total}` : "");
/** @type {(entries: Record<string, string>) => Element} */
const legend = (entries) => tag("p.legend", Object.entries(entries).map(([kind, text]) => tag(`span.${kind}`, text)));

/** @type {(title: string, note: string, aside: Child, ...body: (Child | Child[])[]) => Element} */
const section = (title, note, aside, ...body) =>
  element("section", { "data-key": title }, tag("div.heading", tag("h2", title, tag("small", note)), aside), ...body);

/** @type {<T>(rows: T[], key: (row: T) => string) => Map<string, T[]>} */
function groupBy(rows, key) {
  const groups = new Map();
  for (const row of rows) groups.set(key(row), [...(groups.get(key(row)) ?? []), row]);
  return groups;
}

/** The state of things, in a few words. @param {Report} report */
export function verdict({ problems, totals, queue, is_draining }) {
  if (problems.length) return { tone: "stuck", text: `${count(problems.length, "problem")} to look at` };
  if (is_draining) return { tone: "delayed", text: "Draining" };
  if (queue.rows.some(({ reason }) => reason.outlook === "delayed")) {
    return { tone: "delayed", text: `${count(totals.queued, "job")} waiting` };
  }
  return { tone: "well", text: totals.queued + totals.busy ? "Keeping up" : "All quiet" };
}

/** @type {Section} */
function overview(report) {
  const [{ totals, github: { quota } }, { tone, text }] = [report, verdict(report)];
  const waits = report.jobs.rows.flatMap(({ job, started }) => (started ? [seconds(started) - seconds(job.queued)] : []));
  waits.sort((one, other) => one - other);
  /** @type {(name: string, value: string | number, ...note: Child[]) => Element} */
  const tile = (name, value, ...note) => tag("div.card", tag("dt", name), tag("dd.figure", value.toLocaleString("en")), tag("dd", ...note));
  return element(
    "section",
    { "data-key": "overview" },
    tag(`p.verdict.${tone}`, text),
    tag(
      "dl.tiles",
      tile("Queued", totals.queued, totals.oldest ? `oldest for ${since(report, totals.oldest)}` : "nothing waits"),
      tile("Running", totals.busy, joined(`${totals.starting} starting`, `${totals.idle} idle`)),
      waits.length
        ? tile("Median wait", span(waits[waits.length >> 1]), `of the last ${count(waits.length, "job")}`)
        : tile("Median wait", "–", "no job has started yet"),
      quota
        ? tile("GitHub quota", quota.remaining, `resets in ${span(seconds(quota.resets) - seconds(report.now))}`, meter(quota.remaining / (quota.limit || 1)))
        : tile("GitHub quota", "–", "none reported"),
    ),
  );
}

/** Those that no group in the queue already shows. @type {Section} */
function problems(report) {
  const others = report.problems.filter(({ text }) => !report.queue.rows.some(({ reason }) => reason.text === text));
  return explanations("Problems", others);
}

/** @type {Section} */
function notes(report) {
  return explanations("Notes", report.notes);
}

/** @type {(title: string, all: Explanation[]) => Element | false} */
function explanations(title, all) {
  const cards = all.map(({ outlook, text, advice }) => tag(`div.card.group.${outlook}`, tag("h3", prose(text)), tag("p.advice", prose(advice))));
  return all.length > 0 && section(title, "", null, cards);
}

/** @type {Section} */
function queue(report, matches) {
  const rows = report.queue.rows.filter(({ job, pool, reason }) => matches(...searchable(job), pool, reason.text));
  const groups = groupBy(rows, ({ pool, reason: { outlook, code, advice } }) =>
    outlook === "underway" ? outlook : joined(code, pool, advice),
  );
  const cards = [...groups].map(([key, group]) => queueGroup(report, key, group));
  const none = empty(report.queue.total ? "No queued job matches." : "No job is waiting.");
  return section("Queue", extent(rows.length, report.queue), null, rows.length ? cards : none);
}

/** Jobs that wait for one reason. @type {(report: Report, key: string, group: Waiting[]) => Element} */
function queueGroup(report, key, group) {
  const { code, outlook, text, advice } = group[0].reason;
  const isAlike = outlook !== "underway" && group.every(({ reason }) => reason.text === text);
  const kind = outlook === "underway" ? "a runner is on its way" : code.replaceAll("_", " ");
  const items = group.map(({ job, pool, reason }) =>
    element(
      "li",
      { "data-key": job.id },
      tag("span.name", link(job.url, job.name)),
      tag("span.quiet", isAlike ? joined(job.repository, pool ?? job.labels.join(", ")) : prose(reason.text)),
      tag("span.time", since(report, job.queued)),
    ),
  );
  const rest = items.slice(JOBS_A_GROUP);
  return element(
    `div.card.group.${outlook}`,
    { "data-key": key },
    tag("h3", tag("span", prose(isAlike ? text : kind)), tag("span.chip", count(group.length, "job"))),
    outlook !== "underway" && tag("p.advice", prose(advice)),
    tag("ul.rows", items.slice(0, JOBS_A_GROUP)),
    rest.length > 0 && tag("details", tag("summary", `${rest.length} more`), tag("ul.rows", rest)),
  );
}

/** @type {(tally: Ahead) => string} */
const ahead = ({ hits, misses, saved_seconds: saved, idle_seconds: idle }) =>
  joined(`Ahead: ${hits} hit`, `${misses} missed`, `${span(saved)} saved`, `${span(idle)} idle`);

/** @type {Section} */
function pools(report) {
  const cards = report.pools.map((pool) =>
    element(
      "div.card.pool",
      { "data-key": pool.name },
      tag("h3", pool.name, tag("span.quiet", tag("b", pool.busy + pool.idle + pool.starting + pool.leaving), ` of ${pool.max}`)),
      tag("p.quiet", joined(`${pool.busy} busy`, `${pool.starting} starting`, `${pool.idle} idle`, `${pool.queued} queued`)),
      pool.ahead && tag("p.quiet", ahead(pool.ahead)),
      pool.ahead_paused ? tag("p.advice", `Starting ahead is paused, as ${pool.ahead_paused}`) : null,
      usageChart(pool, seconds(report.now)),
      tag("p.labels", pool.labels.map((label) => tag("code", label))),
    ),
  );
  return section("Pools", "", legend({ run: "busy", boot: "other runners", wait: "queued jobs" }), tag("div.grid", cards));
}

/** @type {Section} */
function timeline(report, matches) {
  const now = seconds(report.now);
  const matching = report.jobs.rows.filter(({ job, pool, runner, node }) => matches(...searchable(job), pool, runner, node));
  const rows = matching.slice(0, TIMELINE_ROWS).map((stint) => ({ stint, times: milestones(stint, now) }));
  if (!rows.length) return section("Recent jobs", "", null, empty(report.jobs.total ? "No recent job matches." : "No job has started yet."));
  rows.sort((one, other) => other.times.queued - one.times.queued || other.stint.job.id - one.stint.job.id);
  const from = Math.min(...rows.map(({ times }) => times.queued));
  const to = Math.max(from + 1, ...rows.map(({ times }) => times.end));
  const items = rows.map(({ stint: { job, pool, runner, node, ended, exit }, times }) =>
    element(
      ended ? "li" : "li.running",
      { "data-key": joined(job.id, runner), title: joined(job.repository, runner, node, exit) },
      tag("span.name", link(job.url, job.name), tag("span.quiet", joined(pool, node))),
      bar(times, from, to),
      tag("span.time", span(times.end - times.start)),
    ),
  );
  const ticks = [from, (from + to) / 2, to].map((time) => tag("span", now - time < 1 ? "now" : `${span(now - time)} ago`));
  return section(
    "Recent jobs",
    extent(rows.length, report.jobs),
    legend({ wait: "wait", boot: "boot", run: "run" }),
    tag("div.card.timeline", tag("ul", items), tag("p.axis", ticks)),
  );
}

/** @type {Section} */
function failures(report, matches) {
  const rows = report.failures.rows.filter(({ runner, pool, node, text }) => matches(runner, pool, node, text));
  const groups = groupBy(rows, ({ pool, node, text }) => joined(pool, node, text));
  const items = [...groups.values()].map(([{ at, runner, pool, node, url, text }, ...earlier]) =>
    element(
      "li",
      { "data-key": runner },
      tag("span.name", tag("span.id", link(url, runner)), tag("span.quiet", joined(pool, node))),
      tag("span", earlier.length > 0 && tag("span.chip.bad", count(earlier.length + 1, "time")), prose(text)),
      tag("span.time", `${since(report, at)} ago`),
    ),
  );
  return rows.length > 0 && section("Failed runners", extent(rows.length, report.failures), null, tag("div.card", tag("ul.rows", items)));
}

/** @type {Section} */
function runners(report, matches) {
  const rows = report.runners.rows.filter(({ name, pool, node, state, job }) => matches(name, pool, node, state, ...searchable(job)));
  const items = rows.map(({ name, pool, state, detail, node, url, since: born, job }) =>
    element(
      "li",
      { "data-key": name },
      tag("span.name", tag("span.id", link(url, name)), tag("span.quiet", joined(pool, node))),
      tag("span", tag(`span.chip.${state}`, state), job ? link(job.url, job.name) : tag("span.quiet", prose(detail ?? ""))),
      tag("span.time", since(report, born)),
    ),
  );
  return rows.length > 0 && section("Runners", extent(rows.length, report.runners), null, tag("div.card", tag("ul.rows", items)));
}

/** @type {Section} */
function sizing(report, matches) {
  const rows = report.sizing.rows.filter(({ job, shape }) => matches(job, shape));
  /** @param {Usage} usage */
  const amounts = ({ millicores, memory }) => `${(millicores / 1000).toFixed(2)} cores, ${Math.round(memory / 2 ** 20)} MiB`;
  const items = rows.map(({ job, shape, peak, reserved, runs, out_of_memory: deaths, change }) =>
    element(
      "li",
      { "data-key": `${shape} ${job}` },
      tag("span.name", tag("span", job), tag("span.quiet", shape)),
      tag("span", prose(joined(peak && `peak ${amounts(peak)}`, `reserves ${amounts(reserved)}`, `${runs} ended`, deaths > 0 && `${deaths} out of memory`, change))),
    ),
  );
  const notes = report.unmeasured.map((backend) => tag("li.quiet", `The ${backend} backend gives no figures of what runners use.`));
  return items.length + notes.length > 0 && section("Sizing", extent(rows.length, report.sizing), null, tag("div.card", tag("ul.rows", items, notes)));
}

/** @type {Section} */
function footer(report) {
  const { read } = report.github;
  const facts = [`gha-dispatcher ${report.version}`, `active for ${since(report, report.since)}`, read && `GitHub read ${since(report, read)} ago`];
  const more = [element("a", { href: "api/status" }, "JSON"), element("a", { href: "metrics" }, "Metrics")];
  return tag("footer", tag("span", joined(...facts)), more);
}
