// Starts the explorer: reads the embedded data, and puts a section into the page for each kind that there is.

/** @import { Explorer } from "./data.js" */
import { activitySection } from "./activity.js";
import { breakdownSections } from "./breakdown.js";
import { fill, note } from "./dom.js";
import { eventList } from "./events.js";
import { flameSection } from "./flamegraph.js";
import { latencySection, softirqSection } from "./kernel-charts.js";
import { Store } from "./store.js";
import { toolbar } from "./toolbar.js";

/**
 * @param {HTMLElement} host
 * @param {Explorer} data
 */
function explore(host, data) {
  const store = new Store(data);
  const { threads, latency, softirqs, stacks } = data;
  const hasTimeAxis = Boolean(threads || latency || softirqs);
  const isOneSlice = stacks?.columns.length === 1 && stacks.waits.length > 0;
  fill(host, [
    hasTimeAxis && toolbar(store),
    ...(threads ? [activitySection(store, threads), ...breakdownSections(store, threads)] : [eventList(store)]),
    latency && latencySection(store, latency),
    softirqs && softirqSection(store, softirqs),
    stacks && flameSection(store, stacks),
    isOneSlice &&
      note("A capture with -i 1s also has latency and softirq time over time, and a flamegraph of any span."),
  ]);
  if (hasTimeAxis) host.after(note("Everything below is about the whole capture, whatever is selected."));
  for (const repeated of document.querySelectorAll("details.explored")) repeated.removeAttribute("open");
  store.start();
}

const explorerHost = document.getElementById("explorer");
const embedded = document.getElementById("data")?.textContent;
if (explorerHost && embedded) explore(explorerHost, JSON.parse(embedded));
