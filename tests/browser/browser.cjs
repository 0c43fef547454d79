// Opens Chromium for a test, and finds things on the page.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { chromium } = require("playwright-core");

/** @typedef {import("playwright-core").Page} Page */

const PATIENCE_MILLIS = 60_000;
const FLAGS = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

/** @param {Page} page @param {string} name */
const click = (page, name) => page.getByRole("button", { name, exact: true }).click();

/** @param {Page} page @param {string} name */
const confirm = (page, name) => page.locator("#confirm").getByRole("button", { name }).click();

/** @param {Page} page @param {string} selector @param {string | RegExp} hasText */
const see = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

/** @param {Page} page @param {number} count */
const seeRows = (page, count) => page.locator(`#entries:has(tr:nth-child(${count}):last-child)`).waitFor();

/** Acts as a second operator, past the page. @param {string} url @param {string} token @param {object} request */
async function askAt(url, token, request) {
  const headers = { Authorization: `Bearer ${token}` };
  const answer = await fetch(`${url}/api`, { method: "POST", headers, body: JSON.stringify(request) });
  assert.equal(answer.status, 200);
  return answer.json();
}

/** Fails if a step does, or if the page breaks or reaches beyond `url`. @param {string} url @param {((page: Page) => Promise<void>)[]} steps */
async function play(url, steps) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: FLAGS });
  try {
    const page = await browser.newPage();
    page.setDefaultTimeout(PATIENCE_MILLIS);
    /** @type {string[]} */
    const troubles = [];
    page.on("pageerror", (error) => troubles.push(error.message));
    page.on(
      "console",
      (message) => /Content Security Policy|Trusted/.test(message.text()) && troubles.push(message.text()),
    );
    page.on(
      "request",
      (request) => request.url().startsWith(url) || troubles.push(`it asked for ${request.url()}`),
    );
    try {
      for (const step of steps) await step(page);
    } catch (error) {
      console.error(troubles, await page.locator("body").innerText());
      throw error;
    }
    assert.deepEqual(troubles, []);
  } finally {
    await browser.close();
  }
}

module.exports = { PATIENCE_MILLIS, askAt, click, confirm, play, see, seeRows };
