// Turns the bid form into an OpenRTB request, and tells which fields of a request the server reads.

const INVENTORY_FIELDS = ["id", "publisher.id", "content.channel.name", "content.genre"];
const READ_FIELDS = [
  "id", "imp", "tmax", "site.domain", "site.page", "dooh.domain", "app.bundle", "app.storeurl",
  "device.devicetype", "device.geo.country", "device.geo.region", "device.geo.utcoffset",
  ...INVENTORY_FIELDS.map((path) => `site.${path}`),
  ...INVENTORY_FIELDS.map((path) => `app.${path}`),
];
const POSITIONS = { "": "Not given", 1: "Above the fold", 3: "Below the fold", 4: "Header", 5: "Footer", 6: "Sidebar", 7: "Full screen" };
const SIZE = /\s*(\d{1,5})\s*[xX×]\s*(\d{1,5})\s*/;
const APP_PREFIX = /^app:/i;
const APPLE_ID = /^(id)?\d+$/i;
const STORE_PAGES = [
  /^(apps|itunes)\.apple\.com\/.*id=?\d/,
  /^play\.google\.com\/.*[?&]id=/,
  /^channelstore\.roku\.com\/.*details\//,
  /^amazon\.[a-z.]+\/gp\/mas\//,
];
// A name is taken for a bundle when it starts as a domain ends: com.acme.game, but not net.tutsplus.com.
const BUNDLE_START = /^(com|org|net|io)\.[\w.-]+$/i;
const HOST_END = /\.([a-z]{2}|com|org|net|edu|gov|mil|info|biz|example|test|invalid)$/i;

const isWholeRequest = (text) => /^\s*[{[]/.test(text);

function looksLikeApp(text) {
  const address = text.toLowerCase().replace(/^(https?:\/\/)?(www\.)?/, "");
  if (APP_PREFIX.test(text) || APPLE_ID.test(text) || STORE_PAGES.some((page) => page.test(address))) return true;
  return BUNDLE_START.test(text) && !HOST_END.test(text);
}

function inventoryFields(text) {
  const kind = byId("kind").value || (looksLikeApp(text) ? "app" : "site");
  const isUrl = text.includes("/");
  if (kind === "site") return { site: isUrl ? { page: text } : { domain: text } };
  return { app: isUrl ? { storeurl: text } : { bundle: text.replace(APP_PREFIX, "") } };
}

function deviceFields() {
  const device = {};
  const country = byId("country").value.trim();
  if (byId("device").value) device.devicetype = Number(byId("device").value);
  if (country) device.geo = { country };
  return Object.keys(device).length ? { device } : {};
}

function impressionOf(slot, index) {
  const valueOf = (name) => slot.querySelector(`[name=${name}]`).value.trim();
  const impression = { id: String(index + 1) };
  const banner = {};
  const size = SIZE.exec(valueOf("size"));
  if (size) Object.assign(banner, { w: Number(size[1]), h: Number(size[2]) });
  if (valueOf("position")) banner.pos = Number(valueOf("position"));
  if (Object.keys(banner).length) impression.banner = banner;
  if (valueOf("placement")) impression.tagid = valueOf("placement");
  return impression;
}

// Gives the request for a site or an app, with the form's slots and device.
function requestFor(text) {
  const imp = [...byId("slots").children].map(impressionOf);
  return { id: "try", imp, ...inventoryFields(text), ...deviceFields() };
}

// Adds the fields of one more impression to the form.
function addSlot() {
  const field = (label, input) => element("label", { class: "field" }, label, input);
  const size = { name: "size", placeholder: "300x250", pattern: SIZE.source, title: "A width and a height, as in 300x250" };
  const positions = Object.keys(POSITIONS).sort().map((value) => element("option", { value }, POSITIONS[value]));
  const remove = () => {
    slot.remove();
    byId("add-slot").focus();
  };
  const slot = element(
    "div",
    { class: "row slot" },
    field("Size", element("input", size)),
    field("Position", element("select", { name: "position" }, ...positions)),
    field("Placement", element("input", { name: "placement", placeholder: "tag id", autocapitalize: "off" })),
    element("button", { type: "button", onclick: remove }, "Remove"),
  );
  byId("slots").append(slot);
  return slot;
}

// Lists the dotted paths in a request, going only as deep as the server looks.
function fieldPaths(object, prefix = "") {
  return Object.entries(object).flatMap(([name, value]) => {
    const path = prefix + name;
    const holdsReadFields = READ_FIELDS.some((field) => field.startsWith(`${path}.`));
    return holdsReadFields && value && typeof value === "object" ? fieldPaths(value, `${path}.`) : [path];
  });
}

// Builds two lines that name the request's fields that were read and those that were skipped.
function readAndSkipped(body) {
  const paths = fieldPaths(parseJson(body) ?? {});
  const read = paths.filter((path) => READ_FIELDS.includes(path));
  const skipped = paths.filter((path) => !READ_FIELDS.includes(path));
  return [quiet(`Read: ${read.join(", ") || "nothing"}.`), quiet(`Skipped unread: ${skipped.join(", ") || "nothing"}.`)];
}
