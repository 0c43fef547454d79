// Whether the worker is stuck or busy, and which record is to blame.

import { ask } from "./api.js";
import { Chart } from "./chart.js";
import { byId, confirm, idOf, make, notify, on, patch, setText, terms } from "./dom.js";
import { count, place, size, span, whole } from "./format.js";
import { showTenants, tenantName } from "./tenants.js";

/**
 * @import {Counts, Partition, Status} from "./api.js"
 * @import {Tone} from "./dom.js"
 * @typedef {{at: number, lag: number, done: number, failed: number}} Sample
 */

/** A record that is unfinished for this many seconds is worth a look. */
const SLOW_SECONDS = 10;
const TREND_SECONDS = 30;
const PARTITIONS_SHOWN = 8;

const throughput = new Chart("throughput", "Throughput", [
  { unit: "done/s", tone: "good" },
  { unit: "failed/s", tone: "bad" },
]);
const lagChart = new Chart("lag", "Lag", [{ unit: "records", tone: "info" }]);

/** @type {Sample[]} */
let samples = [];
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
  showVerdict(...judge(status));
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
  const now = { at: performance.now() / 1000, lag, done: done(counts), failed };
  const last = samples.at(-1);
  // Counts that fall are those of a new process.
  if (last && now.done >= last.done && now.failed >= last.failed) {
    const seconds = now.at - last.at;
    throughput.add(now.at, [(now.done - last.done) / seconds, (now.failed - last.failed) / seconds]);
  }
  lagChart.add(now.at, [lag]);
  samples = [
    ...samples.filter((sample) => sample.at > now.at - TREND_SECONDS && sample.done <= now.done),
    now,
  ];
}

/** The most urgent thing to say. @param {Status} status @returns {[Tone, string, string]} */
function judge(status) {
  if (status.stopping) return ["info", "Stopping", "It finishes the calls that have started, and commits."];
  if (status.store_full)
    return [
      "bad",
      "Store full",
      "The commit has stopped. Replay or discard dead letters, or raise dead_letters.max_bytes.",
    ];
  if (status.commits_failing)
    return [
      "bad",
      "Commits fail",
      "Kafka is away or refuses them. Nothing is lost, but a restart would repeat records.",
    ];
  if (status.paused) return ["warn", "Paused", "No calls or replays start until it is resumed."];
  if (status.isolating)
    return [
      "warn",
      "Isolating",
      "The process keeps dying, so records run alone for a while. `pawl resume` ends that.",
    ];
  if (status.outage)
    return [
      "bad",
      "Downstream outage",
      "Every call fails, so only probes run. It resumes by itself when one succeeds.",
    ];
  if (status.partitions.length === 0)
    return ["warn", "No partitions", "It is joining, or the group has more workers than partitions."];

  const [first, last] = [samples[0], samples[samples.length - 1]];
  const seconds = Math.max(last.at - first.at, 1);
  const [rate, gain] = [(last.done - first.done) / seconds, (first.lag - last.lag) / seconds];
  const slow = status.partitions.filter(isSlow).sort((a, b) => ageOf(b) - ageOf(a));
  // In a long queue every record is old, so age alone blames none.
  const blamed =
    slow.find(({ oldest }) => oldest?.attempts) ??
    (status.running < status.concurrency && status.rate_limit === null ? slow[0] : undefined);
  let heldBack = "";
  if (blamed?.oldest) {
    const { offset, error } = blamed.oldest;
    heldBack = `${place({ ...blamed, offset })} has been unfinished for ${span(ageOf(blamed))}${error ? `: ${error}` : "."}`;
  }
  const failing = status.tenants?.listed.find(({ state }) => state === "failing");
  if (status.tenants && failing) {
    const others = status.tenants.failing > 1 ? ` and ${count(status.tenants.failing - 1, "other")}` : "";
    const text = `The calls of ${tenantName(failing.name)}${others} fail or hang. ${heldBack}`;
    return ["warn", "Tenant outage", text];
  }
  if (heldBack) return ["warn", "Held back", heldBack];
  if (slow.length > 0 && rate === 0 && seconds > 5)
    return [
      "bad",
      "Stuck",
      `Nothing has succeeded for ${span(seconds)}, and ${count(status.running, "call")} run.`,
    ];
  if (last.lag <= 5 * rate || last.lag === 0) {
    const { exhausted } = status.dead_letters;
    return [
      "good",
      "Keeping up",
      exhausted ? `Waiting for you: ${count(exhausted, "dead letter")}.` : "Nothing needs you.",
    ];
  }
  const behind = `${count(last.lag, "record")} behind`;
  if (seconds < 5) return ["info", "Working", `${behind}.`];
  if (gain > 0)
    return ["info", "Catching up", `${behind}; about ${span(last.lag / gain)} to go at this pace.`];
  return [
    "warn",
    "Falling behind",
    `${behind}, with ${status.running} of ${count(status.concurrency, "call")} running.`,
  ];
}

function showPartitions() {
  const all = latest.partitions;
  // The worst are chosen, but stay in their order, so that rows do not jump.
  const worst = new Set(
    all
      .toSorted((a, b) => ageOf(b) - ageOf(a) || (lagOf(b) ?? 0) - (lagOf(a) ?? 0))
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
      isSlow(partition) ? "td.blame.warn" : "td.blame.soft",
      oldest ? `offset ${oldest.offset}, ${span(ageOf(partition))}${failures}` : "nothing",
    ),
    Object.assign(make("td.fill", oldest?.error ?? ""), { title: oldest?.error ?? "" }),
    make("td", isSlow(partition) ? make("button", "Park") : ""),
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

/** @param {Partition} partition */
const isSlow = (partition) => ageOf(partition) >= SLOW_SECONDS;

/** @param {Counts} counts */
const done = (counts) => counts.succeeded + counts.replayed + (counts.deferred_succeeded ?? 0);
