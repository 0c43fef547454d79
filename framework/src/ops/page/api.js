// The admin API, and the token that it needs.

/**
 * @typedef {string | {base64: string}} Data Bytes: text if they are UTF-8.
 * @typedef {{secs: number, nanos: number}} Duration
 * @typedef {{offset: number, age: Duration, attempts: number, error: ?string, stuck: boolean}} Unfinished
 * @typedef {{kind: string, message: string}} Condition
 * @typedef {{topic: string, partition: number, state: string, committed: ?number, start: ?number, end: ?number,
 *   oldest: ?Unfinished}} Partition
 * @typedef {{waiting: number, held: number, exhausted: number, deferred?: number, bytes: number}} Tally
 * @typedef {{succeeded: number, retried: number, parked: number, held: number, replayed: number,
 *   replays_failed: number, deferred_succeeded?: number, rebalances: number}} Counts
 * @typedef {{name: string, state: "paused" | "failing" | "limited" | "behind" | "busy", running: number,
 *   buffered: number, deferred: number, succeeded: number, concurrency: ?number, quiet_for: ?Duration,
 *   error: ?string}} Tenant
 * @typedef {{paused: number, failing: number, limited: number, behind: number, busy: number,
 *   backlog_in_kafka: boolean, listed: Tenant[]}} Tenants
 * @typedef {{group: string, paused: boolean, stopping: boolean, outage: boolean, commits_failing: boolean,
 *   store_full: boolean, concurrency: number, rate_limit: ?number, running: number, buffered_records: number,
 *   buffered_bytes: number, counts: Counts, dead_letters: Tally, partitions: Partition[], isolating: boolean,
 *   condition: Condition, adaptive_limit?: number, tenants?: Tenants}} Status
 * @typedef {{id: string, topic: string, partition: number, offset: number, key: ?Data,
 *   state: "waiting" | "held" | "exhausted" | "deferred", running: boolean, attempts: number, replays: number,
 *   error: string, tenant?: string, parked_at: string, due_at: ?string, behind: ?string}} Entry
 * @typedef {Entry & {value: ?Data, headers: {name: Data, value: ?Data}[], correction: ?{value: ?Data},
 *   first_error: string}} Letter
 * @typedef {{key?: ?string, value?: ?string, correction?: ?string, error?: ?string}} Decoded JSON, as text.
 * @typedef {Tally & {error: string}} Kind
 * @typedef {{id: string, outcome: string, attempts: number, releases: number}} Change
 * @typedef {{ids?: string[], key?: Data, tenant?: string, error?: string, kind?: string, state?: string,
 *   topic?: string, partition?: number, offset?: number, all?: boolean}} Filter
 * @typedef {{status: Status, stats: {groups: Kind[]},
 *   found: {entries: Entry[], elsewhere: string[], discarded: string[]},
 *   entries: {items: Entry[], next: ?string}, letters: {items: Letter[]}, decoded: Decoded, encoded: Data,
 *   changes: {items: Change[], next: ?string}}} Answer It has the one field that the request calls for.
 */

const ADDRESS = new URL("../api", import.meta.url);
const TOKEN = `token for ${ADDRESS.pathname}`;

/** The worker has refused the token, or has none. */
export class Denied extends Error {}

/** The worker's clock at its last answer, in milliseconds, rounded down to a second. */
export let workerTime = Date.now();

/** Keeps the token for as long as this tab is open. @param {string} token */
export function setToken(token) {
  sessionStorage.setItem(TOKEN, token.trim());
}

/**
 * @param {string} op
 * @param {object} [fields]
 * @param {AbortSignal} [signal]
 * @returns {Promise<Answer>}
 */
export async function ask(op, fields, signal) {
  const token = sessionStorage.getItem(TOKEN);
  if (!token) throw new Denied("");
  if (!/^[!-~]+$/.test(token)) throw new Denied("a token has only ASCII letters, digits and punctuation");
  const response = await fetch(ADDRESS, {
    method: "POST",
    headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
    body: JSON.stringify({ op, ...fields }),
    signal,
  });
  workerTime = Date.parse(response.headers.get("Date") ?? "") || Date.now();
  if (response.ok) return response.json();
  // A proxy's errors are not JSON.
  const error = (await response.json().catch(() => null))?.error;
  const message = error?.message ?? `the answer was HTTP ${response.status}`;
  throw error?.kind === "denied" ? new Denied(message) : new Error(message);
}
