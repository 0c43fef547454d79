// Gets the token, and keeps the page up to date.

import { ask, Denied, setToken } from "./api.js";
import { byId, control, messageOf, on, setText, sleep } from "./dom.js";
import { refreshLetters } from "./letters.js";
import { showStatus, showVerdict } from "./overview.js";

const REFRESH_MILLIS = 1000;
const PATIENCE_MILLIS = 10_000;

// A browser sends no fragment to the server, and this takes it out of the address bar.
if (location.hash.startsWith("#token=")) {
  setToken(location.hash.slice("#token=".length).replace(/%[0-7][\da-f]/gi, decodeURIComponent));
  history.replaceState(null, "", location.pathname);
}

on("login", "submit", () => {
  setToken(control("token").value);
  control("token").value = "";
  void keepFresh();
});

void keepFresh();

/** Ends when the worker wants a token. */
async function keepFresh() {
  byId("login").hidden = true;
  for (;;) {
    try {
      const signal = AbortSignal.timeout(PATIENCE_MILLIS);
      showStatus((await ask("status", {}, signal)).status);
      byId("main").classList.remove("stale");
      byId("main").hidden = false;
      await refreshLetters(signal);
    } catch (error) {
      if (error instanceof Denied) return askForToken(error.message);
      showVerdict("bad", "No answer", `What is below is out of date. Trying again: ${messageOf(error)}`);
      byId("main").classList.add("stale");
      byId("main").hidden = false;
    }
    await sleep(REFRESH_MILLIS);
  }
}

/** @param {string} refusal */
function askForToken(refusal) {
  showVerdict("info", "Log in", "");
  for (const open of document.querySelectorAll("dialog")) open.close();
  byId("main").hidden = true;
  byId("pause").hidden = true;
  byId("login").hidden = false;
  setText("refusal", refusal);
  byId("token").focus();
}
