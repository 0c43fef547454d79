// Corrects a record in Avro: node decoded.cjs URL TOKEN. tests/tests/apache/page.rs sets the scene.

const { click, play, see } = require("./browser.cjs");

const [url, token] = process.argv.slice(2);

void play(url, [
  async (page) => {
    await page.goto(`${url}#token=${token}`);
    await click(page, "orders:0:0");
    await see(page, "#detail pre", '"cents": -5');
    await click(page, "Correct and replay");
    const editor = page.getByLabel("Corrected value, as JSON");
    await editor.fill('{"cents": "five"}');
    await click(page, "Replay with this value");
    await see(page, "#detail-error", "does not fit its schema");
    await editor.fill('{"cents": 5}');
    await click(page, "Replay with this value");
    await see(page, "#notices", "orders:0:0 succeeded");
  },
]);
