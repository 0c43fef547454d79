// The worker's condition, its pace and its partitions. The worker judges, and this only shows.

import { ask } from "./api.js";
import { Chart } from "./chart.js";
import { byId, confirm, idOf, make, notify, on, patch, setText, terms } from "./dom.js";
import { place, size, span, whole } from "./format.js";
import { showTenants } from "./tenants.js";

/**
 * @import {Condition, Counts, Partition, Status} from "./api.js"
 * @import {Tone} from "./dom.js"
 * @typedef {{at: number, done: number, failed: number}} Sample
 */

/** Any other kind is a warning. @type {Record<string, Tone>} */
const TONES = {
  keeping_up: "good",
  starting: "info",
  catching_up: "info",
  stopping: "info",
  kafka_unreachable: "bad",
  commits_failing: "bad",
  store_full: "bad",
  outage: "bad",
};
const PARTITIONS_SHOWN = 8;

const throughput = new Chart("throughput", "Throughput", [
  { unit: "done/s", tone: "good" },
  { unit: "failed/s", tone: "bad" },
]);
const lagChart = new Chart("lag", "Lag", [{ unit: "records", tone: "info" }]);

/** @type {Sample | undefined} */
let last;
/** @type {Status} */
let latest;
let showsAll = false;

/** @param {Status} status */
export function showStatus(status) {
  latest = status;
  addSample(status);
  setText("group", status.group);
  setText("pause", status.paused ? "Resume" : "Pause");
  byId("pause").hidden = false;
  showCondition(status.condition);
  showTenants(status.tenants);
  showPartitions();
  const levels = terms([
    ["Running", `${whole(status.running)} of ${whole(status.adaptive_limit ?? status.concurrency)}`],
    ["Buffered", `${whole(status.buffered_records)} · ${size(status.buffered_bytes)}`],
    ["Rate limit", status.rate_limit === null ? "none" : `${status.rate_limit}/s`],
    ["Succeeded", whole(done(status.counts))],
    ["Retried", whole(status.counts.retried)],
    ["Rebalances", whole(status.counts.rebalances)],
  ]);
  patch(byId("levels"), levels);
}

/** @param {Condition} condition */
function showCondition({ kind, message }) {
  const words = kind.replaceAll("_", " ");
  showVerdict(TONES[kind] ?? "warn", words[0].toUpperCase() + words.slice(1), message);
}

/** @param {Tone} tone @param {string} title @param {string} text */
export function showVerdict(tone, title, text) {
  byId("verdict").className = tone;
  setText("verdict-title", title);
  setText("verdict-text", text);
  document.title = `${title} · ${latest?.group ?? "Pawl"}`;
}

on("pause", "click", async () => {
  const { paused } = latest;
  const consequence =
    "It starts no calls or replays until it is resumed, and keeps its partitions. Other workers go on.";
  if (paused || (await confirm("Pause this worker?", consequence, "Pause")))
    await ask(paused ? "resume" : "pause");
});

on("all-partitions", "click", () => {
  showsAll = !showsAll;
  showPartitions();
});

on("partitions", "click", async ({ target }) => {
  const id = target instanceof HTMLButtonElement && idOf(target);
  if (!id) return;
  const [topic, partition, offset] = id.split(":");
  const consequence = "Its call is dropped and it becomes a dead letter, so that the commit can go on.";
  if (!(await confirm(`Park ${id}?`, consequence, "Park"))) return;
  await ask("park", { topic, partition: Number(partition), offset: Number(offset) });
  notify("good", `${id} no longer holds the commit back.`);
});

/** @param {Status} status */
function addSample({ counts, partitions }) {
  const lag = partitions.reduce((sum, partition) => sum + (lagOf(partition) ?? 0), 0);
  const failed = counts.retried + counts.parked + counts.replays_failed;
  const now = { at: performance.now() / 1000, done: done(counts), failed };
  // Counts that fall are those of a new process.
  if (last && now.done >= last.done && now.failed >= last.failed) {
    const seconds = now.at - last.at;
    throughput.add(now.at, [(now.done - last.done) / seconds, (now.failed - last.failed) / seconds]);
  }
  lagChart.add(now.at, [lag]);
  last = now;
}

function showPartitions() {
  const all = latest.partitions;
  // The worst are chosen, but stay in their order, so that rows do not jump.
  const worst = new Set(
    all
      .toSorted(
        (a, b) =>
          Number(b.oldest?.stuck ?? 0) - Number(a.oldest?.stuck ?? 0) ||
          ageOf(b) - ageOf(a) ||
          (lagOf(b) ?? 0) - (lagOf(a) ?? 0),
      )
      .slice(0, PARTITIONS_SHOWN),
  );
  patch(byId("partitions"), all.filter((partition) => showsAll || worst.has(partition)).map(partitionRow));
  setText("partition-count", whole(all.length));
  setText("all-partitions", showsAll ? `Show the worst ${PARTITIONS_SHOWN}` : "Show all");
  byId("all-partitions").hidden = all.length <= PARTITIONS_SHOWN;
}

/** @param {Partition} partition */
function partitionRow(partition) {
  const { oldest, state, committed } = partition;
  const lag = lagOf(partition);
  const failures = oldest?.attempts ? `, failed ${oldest.attempts}×` : "";
  const row = make(
    "tr",
    make(
      "td.mono",
      `${partition.topic}:${partition.partition} `,
      state === "active" ? "" : make("span.badge.warn", state),
    ),
    make("td.number", lag === null ? "unknown" : whole(lag)),
    make("td.number.wide.soft", String(committed ?? "none")),
    make(
      oldest?.stuck ? "td.blame.warn" : "td.blame.soft",
      oldest ? `offset ${oldest.offset}, ${span(ageOf(partition))}${failures}` : "nothing",
    ),
    Object.assign(make("td.fill", oldest?.error ?? ""), { title: oldest?.error ?? "" }),
    make("td", oldest?.stuck ? make("button", "Park") : ""),
  );
  if (oldest) row.dataset.id = place({ ...partition, offset: oldest.offset });
  return row;
}

/** As `PartitionStatus::lag`. @param {Partition} partition */
function lagOf({ committed, oldest, start, end }) {
  const from = committed ?? oldest?.offset ?? start;
  return from === null || end === null ? null : Math.max(0, end - Math.max(from, start ?? 0));
}

/** @param {Partition} partition */
const ageOf = (partition) => partition.oldest?.age.secs ?? 0;

/** @param {Counts} counts */
const done = (counts) => counts.succeeded + counts.replayed + (counts.deferred_succeeded ?? 0);
