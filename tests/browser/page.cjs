// Plays an operator at the page: node page.cjs URL TOKEN MARKUP. tests/tests/apache/page.rs sets the scene.

const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const { PATIENCE_MILLIS, askAt, click, confirm, play, see, seeRows } = require("./browser.cjs");

/** @typedef {import("playwright-core").Page} Page */

const [url, token, markup] = process.argv.slice(2);

/** @param {object} request */
const ask = (request) => askAt(url, token, request);

/** @param {Page} page */
async function logIn(page) {
  await page.goto(url);
  await page.locator("#token").fill("wrong");
  await page.keyboard.press("Enter");
  await see(page, "#refusal", "the token is wrong");
  await page.goto("about:blank");
  await page.goto(`${url}#token=${token}`);
  await see(page, "#letter-count", /^42 /);
  assert.equal(page.url(), url);
}

/** @param {Page} page */
async function turnPages(page) {
  await seeRows(page, 15);
  await click(page, "Next");
  await see(page, "#entries", "orders:0:15");
  await click(page, "Previous");
  await see(page, "#entries", "orders:0:0");
}

/** @param {Page} page */
async function correctByKeyboard(page) {
  await page.keyboard.press("/");
  await page.keyboard.type("CENTS");
  await seeRows(page, 1);
  for (const key of ["Tab", "Tab", "j", "Enter"]) await page.keyboard.press(key);
  await see(page, "#detail pre", '"id": 9007199254740993');
  await page.locator("#replay").press("Enter");
  await see(page, "#notices", "orders:0:40 failed again: cents must be a number");

  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Correct and replay" }).press("Enter");
  const editor = page.getByLabel("Corrected value");
  await editor.fill((await editor.inputValue()).replace('"twelve"', "1200"));
  for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
  await see(page, "#notices", "orders:0:40 succeeded");
  await see(page, "#no-entries", "No dead letter matches");
  await see(page, "#letter-count", /^41 /);
}

/** @param {Page} page */
async function readMarkupAndDiscardIt(page) {
  await page.getByLabel("Search in").selectOption("key");
  await page.getByRole("searchbox").fill(markup);
  await click(page, "orders:0:41");
  await see(page, "#detail", "Headers");
  assert.deepEqual(await page.locator("#detail pre").allTextContents(), [
    markup,
    `${markup}: ${markup}`,
    markup,
  ]);
  assert.equal(await page.locator("main img, main b, dialog img, dialog b").count(), 0);

  await click(page, "Discard");
  await confirm(page, "Cancel");
  await click(page, "Discard");
  await confirm(page, "Discard");
  await see(page, "#letter-count", /^40 /);
  await page.getByRole("searchbox").fill("");
}

/** @param {Page} page */
async function parkTheStuckRecord(page) {
  await see(page, "#verdict", "orders:0:42 has hung or failed");
  await click(page, "Park");
  await confirm(page, "Park");
  await see(page, "#letter-count", /^41 /);
  await see(page, "#verdict", "Keeping up");
}

/** Three are exhausted at the question, and all 40 at the answer. @param {Page} page */
async function changeOnlyWhatWasCounted(page) {
  const filter = { kind: "the card has expired", state: "exhausted" };
  const exhausted = async () => (await ask({ op: "list", filter })).entries.items;
  const allAreExhausted = async () => {
    for (const deadline = Date.now() + PATIENCE_MILLIS; (await exhausted()).length < 40; await sleep(20))
      assert.ok(Date.now() < deadline, "the replays have not ended");
  };
  await page.locator("#kinds button", { hasText: filter.kind }).click();
  await page.locator("#state").selectOption("exhausted");
  for (const [verb, done] of [
    ["Replay", "Scheduled"],
    ["Discard", "Discarded"],
  ]) {
    await allAreExhausted();
    await ask({ op: "pause" });
    const ids = (await exhausted()).slice(3).map((/** @type {{id: string}} */ entry) => entry.id);
    await ask({ op: "replay", filter: { ids } });
    await seeRows(page, 3);
    await click(page, `${verb} all matching`);
    await see(page, "#confirm[open] #question", `${verb} 3 dead letters?`);
    await ask({ op: "resume" });
    await allAreExhausted();
    await confirm(page, verb);
    const notice = page.locator("#notices p", { hasText: new RegExp(`^${done} \\d`) });
    assert.equal(await notice.textContent(), `${done} 3 dead letters.`);
  }
  await page.locator("#state").selectOption("");
  await see(page, "#letter-count", /^38 /);
}

/** @param {Page} page */
async function discardBeforeTheReplay(page) {
  await ask({ op: "pause" });
  await click(page, "orders:0:9");
  await click(page, "Replay");
  await see(page, "#notices", "Replaying orders:0:9");
  await click(page, "orders:0:9");
  await click(page, "Discard");
  await confirm(page, "Discard");
  const outcome = page.locator("#notices p", { hasText: /^orders:0:9 (succeeded|was discarded before)/ });
  assert.equal(await outcome.textContent(), "orders:0:9 was discarded before a replay succeeded.");
  await ask({ op: "resume" });
}

/** @param {Page} page */
async function changeOneKind(page) {
  await see(page, "#kinds [aria-pressed=true]", /36 exhausted$/);
  await click(page, "Replay all matching");
  await confirm(page, "Replay");
  await see(page, "#notices", "Scheduled 36 dead letters.");
  await see(page, "#kinds [aria-pressed=true]", /36 exhausted$/);
  await click(page, "Discard all matching");
  await see(page, "#question", "Discard 36 dead letters?");
  await confirm(page, "Discard");
  await see(page, "#letter-count", /^1 /);
}

/** @param {Page} page */
async function pauseAndResumeTheTenantThatHangs(page) {
  await see(page, "#verdict", `The calls of the tenant ${markup} fail or hang.`);
  const row = page.locator("#tenants tr", { hasText: markup });
  await row.getByRole("button", { name: "Pause" }).click();
  await confirm(page, "Pause");
  await see(page, "#tenant-count", "1 paused");
  await row.getByRole("button", { name: "Resume" }).click();
  await see(page, "#tenant-count", "1 failing");
}

void play(url, [
  logIn,
  turnPages,
  correctByKeyboard,
  readMarkupAndDiscardIt,
  pauseAndResumeTheTenantThatHangs,
  parkTheStuckRecord,
  changeOnlyWhatWasCounted,
  discardBeforeTheReplay,
  changeOneKind,
]);
