// Keeps the header true to the server: its version, or why it cannot be used. Asks for an API key when one is needed.

const CHECK_SECONDS = 5;
let catalog = { version: null, campaigns: new Map(), sites: [] }; // what the serving version holds

// Fetches the campaigns and the sites, unless those of `version` are here already.
async function loadCatalog(version) {
  if (version === catalog.version) return;
  const [{ model, campaigns }, { sites }] = await Promise.all([call("v1/campaigns"), call("v1/sites")]);
  catalog = {
    version: model,
    campaigns: new Map(campaigns.map((campaign) => [campaign.name, campaign])),
    sites: sites.map((site) => site.name),
  };
  offerSites(catalog.sites);
}

function showConnected() {
  const counts = `Campaigns: ${whole(catalog.campaigns.size)}. Sites: ${whole(catalog.sites.length)}.`;
  setStatus(`Version ${catalog.version}. ${counts}`, "quiet");
  byId("keys").hidden = true;
  for (const notice of document.querySelectorAll(".outage")) notice.remove();
}

function showDisconnected(fault) {
  setStatus(fault.message, "error");
  byId("keys").hidden = !fault.needsKey;
  if (fault.needsKey) byId("key").focus();
}

function setStatus(text, className) {
  const status = byId("model");
  status.className = className;
  // A screen reader announces every change, even to the same text.
  if (status.textContent !== text) status.textContent = text;
}

async function checkServer() {
  try {
    const { version } = await call("v1/model");
    await loadCatalog(version);
    showConnected();
  } catch (fault) {
    showDisconnected(fault);
  }
}

// Checks the server again and again, except while nobody is looking or a key is awaited.
async function keepChecking() {
  if (!document.hidden && byId("keys").hidden) await checkServer();
  setTimeout(keepChecking, 1000 * CHECK_SECONDS);
}

function startStatus() {
  onSubmit("key-form", async () => {
    apiKey = byId("key").value.trim();
    await checkServer();
    if (byId("keys").hidden) byId("bid").focus();
  });
  checkServer();
  setTimeout(keepChecking, 1000 * CHECK_SECONDS);
}
