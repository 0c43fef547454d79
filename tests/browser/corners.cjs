// The page's awkward cases: node corners.cjs URL TOKEN. tests/tests/apache/page.rs sets the scene.

const assert = require("node:assert/strict");
const { askAt, click, confirm, play, see, seeRows } = require("./browser.cjs");

/** @typedef {import("playwright-core").Page} Page */

const [url, token] = process.argv.slice(2);

/** Replays the record at an offset into another error. @param {number} offset @param {string} value */
async function failAs(offset, value) {
  const [{ id }] = (await askAt(url, token, { op: "list", filter: { offset } })).entries.items;
  await askAt(url, token, { op: "replay", filter: { ids: [id] }, correction: { value } });
}

/** @param {Page} page @param {string} field @param {string} text */
async function search(page, field, text) {
  await page.getByLabel("Search in").selectOption(field);
  await page.getByRole("searchbox").fill(text);
}

/** @param {Page} page @param {number} offset */
const seeOnly = (page, offset) =>
  see(page, "#entries tr:only-child button", new RegExp(`^orders:0:${offset}$`));

/** @param {Page} page */
async function searchAsShown(page) {
  await page.goto(`${url}#token=${token}`);
  await seeRows(page, 8);
  for (const [offset, key] of ["base64 /wA=", " ada ", "\\u{0}\\u{1}"].entries()) {
    await search(page, "key", key);
    await seeOnly(page, offset);
  }
  await search(page, "ids", "orders:0:5");
  await seeOnly(page, 5);
}

/** @param {Page} page */
async function keepASearchFresh(page) {
  await search(page, "error", "later");
  await see(page, "#no-entries", "No dead letter matches");
  await failAs(0, "later");
  await seeOnly(page, 0);

  await page.route("**/api", (route) => route.abort());
  await search(page, "ids", "orders:0:1");
  await see(page, "#no-entries", "Failed to fetch");
  await page.unroute("**/api");
  await seeOnly(page, 1);
  await search(page, "error", "");
}

/** @param {Page} page */
async function followAChangeOfKind(page) {
  await page.locator("#kinds button", { hasText: "later" }).click();
  await seeOnly(page, 0);
  await failAs(0, "sooner");
  await see(page, "#no-entries", "No dead letter matches");
  await page.locator("#kinds button", { hasText: "All errors" }).click();
}

/** @param {Page} page */
async function replayWhatIsHeld(page) {
  await page.locator("#state").selectOption("held");
  await seeRows(page, 2);
  await click(page, "Replay all matching");
  await confirm(page, "Replay");
  await see(page, "#notices p", /^Still held: 2 records/);
  await page.locator("#state").selectOption("");
}

/** The test checks what the handler got. @param {Page} page */
async function keepAndMakeTombstones(page) {
  for (const offset of [3, 2]) {
    await click(page, `orders:0:${offset}`);
    await click(page, "Correct and replay");
    assert.equal(await page.locator("#tombstone").isChecked(), offset === 3);
    await page.locator("#tombstone").check();
    await click(page, "Replay with this value");
    await see(page, "#notices", `orders:0:${offset} succeeded`);
    // The rows move up when it leaves.
    await seeRows(page, 4 + offset);
  }
}

/** @param {Page} page */
async function editUnderAHugeKeyThroughAChangeOfToken(page) {
  await page.setViewportSize({ width: 1280, height: 800 });
  await click(page, "orders:0:4");
  await click(page, "Correct and replay");
  await page.getByLabel("Corrected value").fill("half done");
  await page.keyboard.press("Escape");
  await page.keyboard.press("Escape");
  const [button, key] = await Promise.all(
    ["#editor .primary", "#facts .short"].map((it) => page.locator(it).boundingBox()),
  );
  assert.ok(
    button && button.y + button.height < 800 && key && key.height < 100,
    JSON.stringify([button, key]),
  );

  await page.evaluate(() => sessionStorage.setItem(Object.keys(sessionStorage)[0], "outdated"));
  await see(page, "#refusal", "the token is wrong");
  assert.match(await page.title(), /^Log in/);
  await page.locator("#token").fill(token);
  await click(page, "Open");
  await click(page, "orders:0:4");
  await page.locator("#editor").waitFor();
  assert.equal(await page.getByLabel("Corrected value").inputValue(), "half done");
  await click(page, "Close");
}

/** @param {Page} page */
async function tellRowsApartOnAPhone(page) {
  await page.setViewportSize({ width: 390, height: 800 });
  for (const cell of [".key", ".fill"]) {
    const box = await page.locator(`#entries tr:first-child ${cell}`).boundingBox();
    assert.ok(box && box.width > 100 && box.x + box.width <= 390, `${cell}: ${JSON.stringify(box)}`);
  }
}

void play(url, [
  searchAsShown,
  keepASearchFresh,
  followAChangeOfKind,
  replayWhatIsHeld,
  keepAndMakeTombstones,
  editUnderAHugeKeyThroughAChangeOfToken,
  tellRowsApartOnAPhone,
]);
