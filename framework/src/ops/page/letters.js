// The dead letters: their kinds, and one page of those that match. Counts come from the store's running totals, so
// that the size of the store costs nothing until someone searches it.

import { ask, workerTime } from "./api.js";
import { openDetail, stateBadge } from "./detail.js";
import { byId, confirm, control, idOf, make, messageOf, notify, on, patch, setText } from "./dom.js";
import { bytesOf, count, place, size, span, text, whole } from "./format.js";

/** @import {Answer, Change, Entry, Filter, Kind, Tally} from "./api.js" */

const PAGE = 15;
const KINDS_SHOWN = 100;
const IDS_IN_A_REQUEST = 1000;
const STATES = /** @type {const} */ (["exhausted", "waiting", "held", "deferred"]);

/** @type {Kind[]} */
let kinds = [];
/** @type {string | undefined} */
let chosenKind;
/** @type {Entry[]} */
let entries = [];
/** The cursor of each page up to this one. @type {(?string)[]} */
let cursors = [null];
let hasNext = false;
let whyEmpty = "";
/** @type {?AbortController} */
let loading = null;
/** Whether the rows may not match the form, so that nothing may act on "all matching". */
let isSearching = false;
/** The counts that were current when the page was last loaded. @type {?string} */
let loadedCounts = null;
/** A search of a large store is costly, so it rests between loads that nobody asked for. */
let restsUntil = 0;

/** Brings the counts and the rows up to date. @param {AbortSignal} signal */
export async function refreshLetters(signal) {
  kinds = (await ask("stats", { filter: { state: filter().state } }, signal)).stats.groups;
  showKinds();
  if (loading) return;
  const shown = entries;
  const { found } = await ask("find", { ids: shown.map((entry) => entry.id) }, signal);
  if (loading || entries !== shown) return;
  const errors = new Map(shown.map(({ id, error }) => [id, error]));
  const { state } = filter();
  // An entry whose error has changed may no longer match. The next load tells.
  entries = found.entries.filter((entry) => !state || entry.state === state);
  const hasChanged =
    entries.length < shown.length || entries.some(({ id, error }) => error !== errors.get(id));
  showEntries();
  if (hasChanged || (counts() !== loadedCounts && performance.now() >= restsUntil)) void load();
}

let typing = 0;
byId("filter").addEventListener("input", () => {
  loading?.abort();
  loading = new AbortController();
  isSearching = true;
  showEntries();
  clearTimeout(typing);
  typing = window.setTimeout(restart, 200);
});
on("filter", "submit", restart);

on("kinds", "click", ({ target }) => {
  const id = idOf(target);
  if (id === undefined) return;
  chosenKind = JSON.parse(id) ?? undefined;
  showKinds();
  restart();
});

on("entries", "click", ({ target }) => {
  const id = idOf(target);
  return id && openDetail(id);
});

on("next", "click", () => {
  cursors.push(entries[entries.length - 1].id);
  return load();
});

on("previous", "click", () => {
  cursors.pop();
  return load();
});

on("replay-all", "click", () =>
  changeAll("Replay", "They run again at once, within the worker's concurrency and rate limit."),
);
on("discard-all", "click", () =>
  changeAll("Discard", "They are removed for good, and records held behind them go on."),
);

document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("input, select, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const rows = [...byId("entries").querySelectorAll("button")];
  const at = rows.findIndex((row) => row.matches(":focus"));
  const target = { "/": byId("search"), j: rows[at + 1], k: rows[at - 1] }[event.key];
  if (target) event.preventDefault();
  target?.focus();
});

/** @returns {Filter} */
const filter = () => ({ kind: chosenKind, state: control("state").value || undefined, ...search() });

/** @returns {Filter} */
function search() {
  const [field, typed] = [control("field").value, control("search").value];
  // The spaces around a key are part of it.
  if (field === "key" && typed) return { key: bytesOf(typed) };
  if (!typed.trim()) return {};
  if (field !== "ids") return { [field]: typed.trim() };
  const [, topic, partition, offset] = /^([^:]+):(\d+):(\d+)$/.exec(typed.trim()) ?? [];
  return topic ? { topic, partition: Number(partition), offset: Number(offset) } : { ids: [typed.trim()] };
}

/** @param {Tally[]} tallies @param {keyof Tally} field */
const sum = (tallies, field) => tallies.reduce((total, tally) => total + (tally[field] ?? 0), 0);

/** @param {Tally[]} tallies */
const total = (tallies) => STATES.reduce((entries, state) => entries + sum(tallies, state), 0);

/** It changes when an entry of the chosen kind comes, goes or changes its state. */
const counts = () =>
  JSON.stringify(kinds.filter((kind) => chosenKind === undefined || kind.error === chosenKind));

function restart() {
  cursors = [null];
  entries = [];
  isSearching = true;
  void load();
}

/** Fills the page. One request looks at only so many entries, so a rare match takes several. */
async function load() {
  loading?.abort();
  loading = new AbortController();
  const { signal } = loading;
  const began = performance.now();
  loadedCounts = counts();
  showEntries();
  /** @type {Entry[]} */
  let found = [];
  let problem;
  try {
    let cursor = cursors[cursors.length - 1];
    do {
      const page = (await ask("list", { filter: filter(), cursor, limit: PAGE + 1 - found.length }, signal))
        .entries;
      found.push(...page.items);
      cursor = page.next;
    } while (cursor && found.length <= PAGE);
  } catch (error) {
    found = [];
    problem = messageOf(error);
    loadedCounts = null;
  }
  if (signal.aborted) return;
  if (found.length === 0 && cursors.length > 1) return restart();
  entries = found.slice(0, PAGE);
  hasNext = found.length > PAGE;
  loading = null;
  isSearching = false;
  restsUntil = began + 5 * (performance.now() - began);
  const isFiltered = Object.values(filter()).some((condition) => condition !== undefined);
  whyEmpty = problem ?? (isFiltered ? "No dead letter matches." : "No dead letters.");
  showEntries();
}

function showKinds() {
  setText("letter-count", `${whole(total(kinds))} · ${size(sum(kinds, "bytes"))}`);
  const shown = kinds.slice(0, KINDS_SHOWN).map((kind) => kind.error);
  if (chosenKind !== undefined && !shown.includes(chosenKind)) shown.push(chosenKind);
  const rest = kinds.length > KINDS_SHOWN ? [make("small", "Search to find the rarer kinds.")] : [];
  patch(byId("kinds"), [...[undefined, ...shown].map(kindButton), ...rest]);
}

/** @param {string | undefined} error */
function kindButton(error) {
  const tallies = kinds.filter((kind) => error === undefined || kind.error === error);
  const states = STATES.filter((state) => sum(tallies, state)).map(
    (state) => `${whole(sum(tallies, state))} ${state}`,
  );
  const name =
    error === undefined
      ? "All errors"
      : error || (filter().state === "deferred" ? "Deferred" : "Held, never called");
  const button = make(
    "button.kind",
    make("span", name),
    make("strong", whole(total(tallies))),
    make("small", states.join(" · ")),
  );
  button.dataset.id = JSON.stringify(error ?? null);
  button.setAttribute("aria-pressed", String(error === chosenKind));
  return button;
}

function showEntries() {
  patch(byId("entries"), entries.map(entryRow));
  setText("no-entries", entries.length > 0 ? "" : isSearching ? "Searching…" : whyEmpty);
  control("previous").disabled = cursors.length === 1;
  control("next").disabled = !hasNext || entries.length === 0;
  for (const id of ["replay-all", "discard-all"]) control(id).disabled = entries.length === 0 || isSearching;
}

/** @param {Entry} entry */
function entryRow(entry) {
  const row = make(
    "tr",
    make("td", make("button.link.mono", place(entry))),
    make("td.key.mono", text(entry.key, "").slice(0, 100)),
    make("td", stateBadge(entry)),
    make("td.soft.wide", `${span((workerTime - Date.parse(entry.parked_at)) / 1000)} ago`),
    make("td.fill", entry.error),
  );
  row.dataset.id = entry.id;
  return row;
}

/**
 * Each page of a replay or a discard.
 * @param {string} op
 * @param {object} fields
 * @returns {AsyncGenerator<Change[]>}
 */
async function* pagesOf(op, fields) {
  /** @type {?string} */
  let cursor = null;
  do {
    /** @type {Answer} */
    const { changes } = await ask(op, { ...fields, cursor });
    yield changes.items;
    cursor = changes.next;
  } while (cursor);
}

/**
 * Goes by the ids that it has counted, since others may come to match while the operator thinks it over.
 * @param {"Replay" | "Discard"} verb
 * @param {string} consequence
 */
async function changeAll(verb, consequence) {
  const [op, wanted] = [verb.toLowerCase(), filter()];
  const progress = notify("info", "Counting…", Infinity);
  let [changed, held] = [0, 0];
  try {
    /** @type {string[]} */
    const counted = [];
    for await (const changes of pagesOf(op, { filter: { ...wanted, all: true }, dry_run: true })) {
      counted.push(...changes.map(({ id }) => id));
      progress.textContent = `Counting: ${whole(counted.length)}`;
    }
    progress.hidden = true;
    if (!(await confirm(`${verb} ${count(counted.length, "dead letter")}?`, consequence, verb))) return;
    progress.hidden = false;
    for (let start = 0; start < counted.length; start += IDS_IN_A_REQUEST) {
      progress.textContent = `${verb}: ${whole(changed)} of ${whole(counted.length)}. Leave the page to stop.`;
      const ids = counted.slice(start, start + IDS_IN_A_REQUEST);
      for await (const changes of pagesOf(op, { filter: { ...wanted, ids } })) {
        changed += changes.filter(({ outcome }) => outcome === "scheduled" || outcome === "discarded").length;
        held += changes.filter(({ outcome }) => outcome === "held").length;
      }
    }
    const missed = counted.length - changed - held;
    const sentences = [
      (changed || !held) &&
        `${verb === "Replay" ? "Scheduled" : "Discarded"} ${count(changed, "dead letter")}.`,
      held && `Still held: ${count(held, "record")}, until the earlier ones of their keys have left.`,
      missed && `The other ${whole(missed)} had left, were running, or no longer matched.`,
    ];
    notify(held || missed ? "warn" : "good", sentences.filter(Boolean).join(" "));
  } catch (error) {
    throw new Error(`${verb} stopped after ${whole(changed)}: ${messageOf(error)}`);
  } finally {
    progress.remove();
  }
}
