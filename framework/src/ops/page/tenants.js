// Which tenants are busy, limited, failing or behind.

import { ask } from "./api.js";
import { byId, confirm, idOf, make, on, patch, setText } from "./dom.js";
import { span, whole } from "./format.js";

/** @import {Tenant, Tenants} from "./api.js" */

const SHOWN = 8;
const STATES = /** @type {const} */ (["paused", "failing", "limited", "behind", "busy"]);
const TONES = { paused: "warn", failing: "bad", limited: "warn", behind: "info", busy: "soft" };

/** @type {Tenants | undefined} */
let latest;
let showsAll = false;

/** @param {Tenants | undefined} tenants */
export function showTenants(tenants) {
  latest = tenants;
  byId("tenant-card").hidden = !tenants;
  byId("tenant-field").hidden = !tenants;
  byId("deferred-state").hidden = !tenants;
  if (!tenants) return;
  const counts = STATES.filter((state) => tenants[state]).map((state) => `${whole(tenants[state])} ${state}`);
  setText("tenant-count", counts.join(" · ") || "all idle");
  byId("backlog-in-kafka").hidden = !tenants.backlog_in_kafka;
  patch(byId("tenants"), tenants.listed.slice(0, showsAll ? undefined : SHOWN).map(row));
  setText("all-tenants", showsAll ? `Show the worst ${SHOWN}` : `Show ${tenants.listed.length}`);
  byId("all-tenants").hidden = tenants.listed.length <= SHOWN;
}

/** @param {string} name */
const tenantName = (name) => name || "(no tenant)";

on("all-tenants", "click", () => {
  showsAll = !showsAll;
  showTenants(latest);
});

on("tenants", "click", async ({ target }) => {
  const name = target instanceof HTMLButtonElement ? idOf(target) : undefined;
  const tenant = latest?.listed.find((listed) => listed.name === name);
  if (!tenant) return;
  const isPaused = tenant.state === "paused";
  const consequence =
    "This worker starts none of its calls until it is resumed. Other tenants and workers go on.";
  if (isPaused || (await confirm(`Pause ${tenantName(tenant.name)}?`, consequence, "Pause")))
    showTenants(
      (await ask(isPaused ? "resume_tenant" : "pause_tenant", { tenant: tenant.name })).status.tenants,
    );
});

/** @param {Tenant} tenant */
function row(tenant) {
  const { name, state, running, concurrency, quiet_for } = tenant;
  const error = state === "busy" ? "" : (tenant.error ?? "");
  const line = make(
    "tr",
    Object.assign(make("td.key.mono", tenantName(name)), { title: name }),
    make("td", make(`span.badge.${TONES[state]}`, quiet_for ? `quiet for ${span(quiet_for.secs)}` : state)),
    make(
      "td.number.wide",
      concurrency === null ? whole(running) : `${whole(running)} of ${whole(concurrency)}`,
    ),
    make("td.number", whole(tenant.buffered + tenant.deferred)),
    make("td.number.wide.soft", whole(tenant.succeeded)),
    Object.assign(make("td.fill", error), { title: error }),
    make("td", make("button", state === "paused" ? "Resume" : "Pause")),
  );
  line.dataset.id = name;
  return line;
}
