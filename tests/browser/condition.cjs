// Reads the worker's condition off the page: node condition.cjs URL TOKEN KIND WORDS.

const assert = require("node:assert/strict");
const { play, see } = require("./browser.cjs");

const [url, token, kind, words] = process.argv.slice(2);
const title = new RegExp(`^${kind.replace("_", " ")}`, "i");

void play(url, [
  async (page) => {
    await page.goto(`${url}#token=${token}`);
    await see(page, "#verdict-title", title);
    await see(page, "#verdict-text", words);
    assert.match(await page.title(), title);
    assert.equal(await page.locator("#verdict.good").count(), Number(kind === "keeping_up"));
    assert.equal(await page.getByRole("button", { name: "Park" }).count(), Number(kind === "stuck_record"));
  },
]);
