// One dead letter in full, and what an operator can do to it.

import { ask } from "./api.js";
import { byId, confirm, control, dialog, make, messageOf, notify, on, setText, sleep, terms } from "./dom.js";
import { count, indent, isJson, place, text } from "./format.js";

/** @import {Change, Data, Decoded, Entry, Letter} from "./api.js" */

const SHOWN_CHARACTERS = 100_000;
const WATCHED_SECONDS = 60;

/** Why a change did nothing. @type {Record<string, string>} */
const REFUSALS = {
  running: "It is being replayed now. Try again when that call has ended.",
  gone: "It has left the store.",
  elsewhere: "Another worker has its partition now. Use that worker's page.",
  full: "The store has no room for the correction.",
};

/** @type {Letter} */
let letter;
/** What the worker's schema registry makes of it. @type {Decoded} */
let decoded;
/** The entry whose correction is in the editor, and was neither sent nor cancelled. @type {?string} */
let drafted = null;

/** @param {string} id */
export async function openDetail(id) {
  const [found] = (await ask("export", { filter: { ids: [id] } })).letters.items;
  if (!found) throw new Error(REFUSALS.gone);
  decoded = (await ask("decode", { id })).decoded;
  letter = found;
  setText("detail-title", place(letter));
  byId("facts").replaceChildren(...describe(letter));
  setEditing(drafted === letter.id);
  dialog("detail").showModal();
}

/** @param {Entry} entry */
export function stateBadge({ running, state }) {
  const tone = { exhausted: "bad", waiting: "warn", held: "soft", deferred: "info" }[state];
  return running ? make("span.badge.info", "replaying") : make(`span.badge.${tone}`, state);
}

on("close", "click", () => dialog("detail").close());
on("replay", "click", () => replay(undefined));
on("editor", "submit", async () => {
  await replay({ value: await corrected() });
  drafted = null;
});

// Escape would close the dialog, and hide the edit.
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && dialog("detail").open && !byId("editor").hidden) event.preventDefault();
});

byId("tombstone").addEventListener("change", () => setTombstone(control("tombstone").checked));

on("edit", "click", () => {
  const value = current() ?? "";
  const form = asJson() ? ", as JSON" : typeof value === "string" ? "" : ", in base64";
  setText("correction-label", `Corrected value${form}`);
  control("correction").value = typeof value === "string" ? value : value.base64;
  setTombstone(current() === null);
  drafted = letter.id;
  setEditing(true);
  byId(current() === null ? "tombstone" : "correction").focus();
});

on("cancel-edit", "click", () => {
  drafted = null;
  setEditing(false);
  byId("edit").focus();
});

byId("correction").addEventListener("input", () => {
  const value = edited();
  const isBroken = typeof value === "string" && /^\s*[{[]/.test(value) && !isJson(value);
  setText("correction-note", isBroken ? "This is not valid JSON." : "");
});

on("discard", "click", async () => {
  const { releases } = await change("discard", { dry_run: true });
  const consequence = `It is removed for good.${releases ? ` That releases ${count(releases, "record")} held behind it.` : ""}`;
  if (!(await confirm(`Discard ${place(letter)}?`, consequence, "Discard"))) return;
  await change("discard", {});
  dialog("detail").close();
  notify("good", `${place(letter)} was discarded.`);
});

/** @param {Letter} letter */
function describe(letter) {
  const when = (/** @type {string} */ time) =>
    new Date(time).toLocaleString(undefined, { timeZoneName: "short" });
  /** @type {[string, ?(Node | string)][]} */
  const facts = [
    ["State", stateBadge(letter)],
    ["Key", make("div.mono.short", clip(decoded.key ?? text(letter.key, "none")))],
    ["Tenant", letter.tenant ?? null],
    ["Calls", `${letter.attempts}, with ${count(letter.replays, "replay")}`],
    ["Parked", when(letter.parked_at)],
    ["Next replay", letter.due_at && when(letter.due_at)],
    ["Held behind", letter.behind],
    ["Id", make("span.mono", letter.id)],
  ];
  const headers = letter.headers.map(({ name, value }) => `${text(name, "")}: ${text(value, "null")}`);
  const showValue = (/** @type {?Data} */ value) => indent(clip(text(value, "(a tombstone)"))) || "(empty)";
  const { correction } = letter;
  /** @type {[string, ?string | undefined][]} */
  const blocks = [
    ["Last error", letter.error],
    ["First error", letter.first_error === letter.error ? "" : letter.first_error],
    ["Headers", clip(headers.join("\n"))],
    ["Not decoded", decoded.error],
    [decoded.value ? "Value, decoded" : "Value", showValue(decoded.value ?? letter.value)],
    [
      "Correction, which replays get instead",
      correction && showValue(decoded.correction ?? correction.value),
    ],
  ];
  return [
    make("dl.facts", ...facts.flatMap(([term, value]) => (value ? terms([[term, value]]) : []))),
    ...blocks.flatMap(([title, body]) => (body ? [make("h3", title), make("pre", body)] : [])),
  ];
}

/** @param {string} text */
const clip = (text) =>
  text.length > SHOWN_CHARACTERS
    ? `${text.slice(0, SHOWN_CHARACTERS)}\n… (pawl dlq show gives the rest)`
    : text;

/** @param {boolean} editing */
function setEditing(editing) {
  byId("editor").hidden = !editing;
  byId("actions").hidden = editing;
  setText("correction-note", "");
  setText("detail-error", "");
}

/** @param {boolean} isTombstone */
function setTombstone(isTombstone) {
  control("tombstone").checked = isTombstone;
  control("correction").disabled = isTombstone;
}

/** @returns {Promise<?Data>} */
async function corrected() {
  if (control("tombstone").checked) return null;
  return asJson()
    ? (await ask("encode", { id: letter.id, json: control("correction").value })).encoded
    : edited();
}

/** The value that a replay would get, if the registry has decoded it. */
const asJson = () => (letter.correction ? decoded.correction : decoded.value);

/** The value that a replay would get, in a form that a text area leaves as it is: that turns every line end into LF. */
function current() {
  const value = asJson() ?? (letter.correction ? letter.correction.value : letter.value);
  if (typeof value !== "string" || !value.includes("\r") || hasOnlyCrLf(value)) return value;
  return {
    base64: btoa(Array.from(new TextEncoder().encode(value), (byte) => String.fromCharCode(byte)).join("")),
  };
}

/** @returns {Data} */
function edited() {
  const [original, typed] = [current() ?? "", control("correction").value];
  if (typeof original !== "string") return { base64: typed.replace(/\s/g, "") };
  return hasOnlyCrLf(original) ? typed.replaceAll("\n", "\r\n") : typed;
}

/** @param {string} text */
const hasOnlyCrLf = (text) => text.includes("\r\n") && !/[\r\n]/.test(text.replaceAll("\r\n", ""));

/** @param {string} op @param {object} fields */
async function change(op, fields) {
  const [changed] = (await ask(op, { filter: { ids: [letter.id] }, ...fields })).changes.items;
  const refusal = REFUSALS[changed?.outcome ?? "gone"];
  if (refusal) throw new Error(refusal);
  return changed;
}

/** @param {{value: ?Data} | undefined} correction */
async function replay(correction) {
  const name = place(letter);
  const changed = await change("replay", { correction });
  dialog("detail").close();
  if (changed.outcome === "held")
    return notify("info", `${name} runs once the earlier records of its key have left.`);
  const notice = notify("info", `Replaying ${name}…`, Infinity);
  watch(changed, name)
    .catch((error) => notify("bad", `${name} was scheduled, but then: ${messageOf(error)}`))
    .finally(() => notice.remove());
}

/** A replay is only scheduled, so this waits to tell how it went. @param {Change} change @param {string} name */
async function watch({ id, attempts }, name) {
  for (const began = Date.now(); Date.now() < began + WATCHED_SECONDS * 1000; await sleep(300)) {
    const { entries, elsewhere, discarded } = (await ask("find", { ids: [id] })).found;
    if (elsewhere.length > 0) return notify("warn", `${name} has moved to another worker.`);
    if (discarded.length > 0) return notify("warn", `${name} was discarded before a replay succeeded.`);
    if (entries.length === 0) return notify("good", `${name} succeeded.`);
    if (entries[0].attempts > attempts && !entries[0].running)
      return notify("bad", `${name} failed again: ${entries[0].error}`);
  }
  return notify("info", `${name} is still to be replayed.`);
}
