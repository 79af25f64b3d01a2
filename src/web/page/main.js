// @ts-check
// Keeps the page in step with api/status.

import { link, patch, tag } from "./dom.js";
import { SECTIONS, verdict } from "./sections.js";

const INTERVAL = 2000;
/** A tab in the background shows only its title. */
const HIDDEN_INTERVAL = 15000;

/** @type {(id: string) => HTMLElement} */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const filter = /** @type {HTMLInputElement} */ (part("filter"));

/** @type {import("./sections.js").Report | undefined} */
let report;
let [isPaused, trouble, timer] = [false, "", 0];

function draw() {
  const state = isPaused ? "Paused" : trouble ? "Offline" : "Live";
  part("pause").textContent = document.body.dataset.state = state;
  part("pause").setAttribute("aria-pressed", String(isPaused));
  const age = report ? ` What follows is from ${new Date(report.now).toLocaleTimeString()}.` : "";
  patch(part("notice"), trouble ? [new Text(`No report: ${trouble}.${age}`)] : []);
  if (!report) return;

  const [shown, { name, github }] = [report, report];
  const words = filter.value.toLowerCase().split(/\s+/);
  /** @type {import("./sections.js").Filter} */
  const matches = (...fields) => words.every((word) => fields.join(" ").toLowerCase().includes(word));
  document.title = `${trouble ? "Offline" : verdict(report).text} · ${name}`;
  patch(part("identity"), [tag("h1", name), link(github.url, github.url.replace(/^\w+:\/\/[^/]+\//, ""))]);
  patch(part("report"), SECTIONS.flatMap((section) => section(shown, matches) || []));
}

async function refresh() {
  if (!isPaused) {
    try {
      const response = await fetch("api/status", { signal: AbortSignal.timeout(10000) });
      if (response.ok) report = await response.json();
      trouble = response.ok ? "" : (await response.text()).trim().slice(0, 200) || `HTTP ${response.status}`;
    } catch {
      trouble = "the dispatcher does not answer";
    }
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, document.hidden ? HIDDEN_INTERVAL : INTERVAL);
  draw();
}

function togglePause() {
  isPaused = !isPaused;
  refresh();
}

part("pause").addEventListener("click", togglePause);
filter.addEventListener("input", draw);
document.addEventListener("visibilitychange", refresh);
document.addEventListener("keydown", (event) => {
  if (event.target === filter || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "p") togglePause();
  if (event.key === "/") {
    event.preventDefault();
    filter.focus();
  }
});
refresh();
