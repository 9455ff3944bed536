// Tries the server through its public routes.

const INVENTORY = ["id", "publisher.id", "content.channel.name", "content.genre"];
const READ = ["id", "imp", "tmax", "site.domain", "site.page", "dooh.domain", "app.bundle", "app.storeurl",
  "device.devicetype", "device.geo.country", "device.geo.region", "device.geo.utcoffset",
  ...["site", "app"].flatMap((kind) => INVENTORY.map((path) => `${kind}.${path}`))];
const BASES = {
  embedding: () => "It was learnt from visits.",
  examples: () => "It is known only from campaigns' examples.",
  parent: (matched) => `It is scored as its parent, ${matched}.`,
  name: () => "It was never seen, so it is scored from its spelling.",
  none: () => "Nothing is known of it, so these are base rates.",
};
let apiKey = "";
let events = [];

async function call(path, body, tries = 3) {
  const headers = apiKey ? { authorization: `Bearer ${apiKey}` } : {};
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body });
  const answer = await response.json();
  if (response.ok) return answer;
  if (answer.error.code === "over_budget" && tries > 1) return call(path, body, tries - 1);
  if (response.status === 401) {
    byId("keys").hidden = false;
    byId("key").focus();
    throw new Error(apiKey ? "That API key was refused." : "An API key is needed.");
  }
  throw new Error(answer.error.message);
}

// Shows what `make` gives, or its error, unless a later call for the same place has overtaken it.
async function show(id, make) {
  const place = byId(id);
  const turn = (place.turn = {});
  const nodes = await make().catch((fault) => [element("p", { class: "error", role: "alert" }, fault.message)]);
  if (place.turn !== turn) return;
  const hadFocus = place.contains(document.activeElement);
  place.replaceChildren(...nodes);
  if (hadFocus) (place.querySelector("button") ?? byId("page")).focus();
}

function asRequest(text, more = {}) {
  const isApp = /^(app:|(id)?\d+$)/i.test(text);
  const inventory = isApp ? { app: { bundle: text.replace(/^app:/i, "") } } : { site: { domain: text } };
  return { id: "try", imp: [{ id: "1" }], ...inventory, ...more };
}

function fields(value, prefix = "") {
  return Object.entries(value).flatMap(([name, inner]) => {
    const path = prefix + name;
    const opened = inner && typeof inner === "object" && READ.some((read) => read.startsWith(`${path}.`));
    return opened ? fields(inner, `${path}.`) : [path];
  });
}

function score() {
  const text = byId("bid").value.trim();
  const body = /^[{[]/.test(text) ? text : JSON.stringify(asRequest(text));
  return show("scores", async () => {
    const { inventory, scores } = await call("v1/score?top=20", body);
    const sent = fields(JSON.parse(body));
    const listed = (read) => sent.filter((path) => READ.includes(path) === read).join(", ") || "nothing";
    const named = inventory.key
      ? [element("strong", {}, inventory.key), `, from ${inventory.source}. ${BASES[inventory.basis](inventory.matched)}`]
      : ["The request names no site or app."];
    const rows = scores.map((s) => [s.estimated ? `${s.campaign} (estimated)` : s.campaign, times(s.lift), percent(s.probability), s.percentile.toFixed(1)]);
    return [
      element("p", {}, ...named),
      table(["Campaign", "Lift", "Probability", "Percentile"], rows, scores.map((s) => s.lift / scores[0].lift)),
      quiet(`Read: ${listed(true)}.`),
      quiet(`Skipped unread: ${listed(false)}.`),
    ];
  });
}

function visit(page) {
  if (events.length) {
    const dwell = byId("dwell").valueAsNumber;
    Object.assign(events.at(-1), { dwell_seconds: dwell >= 0 ? dwell : null, converted: byId("converted").checked });
  }
  events.push({ page });
  return predict();
}

function predict() {
  const asked = events.at(-1);
  byId("back").disabled = events.length < 2;
  byId("converted").checked = false;
  return show("prediction", async () => {
    const path = `v1/sites/${encodeURIComponent(byId("site").value)}/predict`;
    const answer = await call(path, JSON.stringify({ events, top: 8 }));
    const { page, form_fill: form, dwell_seconds: dwell, next_pages: next } = answer;
    if (asked === events.at(-1)) byId("dwell").value = dwell === null ? "" : Math.round(dwell);
    const rows = next.map((each) => [link(each.page, () => visit(each.page)), percent(each.probability)]);
    return [
      quiet(events.slice(0, -1).map((each) => `${each.page}${each.converted ? " ✓" : ""} → `).join("")),
      element("p", {}, "On ", element("strong", {}, page.key), page.known ? "" : ", a page that the model does not know"),
      figures(
        ["Form fill", percent(form.probability), form.likely ? "likely" : "not likely"],
        ["Dwell", dwell === null ? "unknown" : `${short(dwell)} s`, "median"],
        ["Leaves the site", percent(answer.exit_probability)],
      ),
      table(["Next page", "Probability"], rows, next.map((each) => each.probability)),
    ];
  });
}

function restart() {
  events = [];
  return visit("/");
}

function connect() {
  return show("model", async () => {
    const [{ model, campaigns }, { sites }] = await Promise.all([call("v1/campaigns"), call("v1/sites")]);
    byId("keys").hidden = true;
    byId("site").replaceChildren(...sites.map((site) => element("option", { value: site.name }, site.name)));
    byId("walk").hidden = !sites.length;
    byId("no-sites").hidden = sites.length > 0;
    if (sites.length) restart();
    return [`Version ${model}. Campaigns: ${whole(campaigns.length)}. Sites: ${whole(sites.length)}.`];
  });
}

function onSubmit(id, action) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

onSubmit("bid-form", score);
onSubmit("walk", () => {
  visit(byId("page").value.trim());
  byId("page").value = "";
});
onSubmit("key-form", async () => {
  apiKey = byId("key").value.trim();
  await connect();
  if (byId("keys").hidden) byId("bid").focus();
});
byId("bid").addEventListener("keydown", (event) => {
  // In a pasted request Enter is a new line, and Ctrl-Enter sends it.
  const sends = event.ctrlKey || event.metaKey || !(event.shiftKey || /^\s*[{[]/.test(byId("bid").value));
  if (event.key === "Enter" && sends) {
    event.preventDefault();
    byId("bid-form").requestSubmit();
  }
});
byId("sample").addEventListener("click", () => {
  const field = byId("bid");
  const more = { device: { ip: "192.0.2.1", devicetype: 4, geo: { country: "USA" } }, user: { id: "never-read" } };
  if (!/^\s*[{[]/.test(field.value)) {
    field.value = JSON.stringify(asRequest(field.value.trim() || field.placeholder, more), null, 1);
  }
  field.rows = 10;
  score();
});
byId("site").addEventListener("change", restart);
byId("restart").addEventListener("click", restart);
byId("back").addEventListener("click", () => {
  events.pop();
  predict();
});
connect();
