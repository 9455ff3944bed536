// Lays out the campaigns and the sites.

const report = JSON.parse(byId("data").textContent);
byId("data").remove();

const fixed = (value, digits) => (value === null || value === undefined ? "none" : value.toFixed(digits));
const range = ([, low, high], digits) => `${fixed(low, digits)} to ${fixed(high, digits)}`;
const mean = (values) => values.reduce((sum, value) => sum + value) / values.length;
const through = (summary) => (summary.data_through ? ` Data through ${summary.data_through.slice(0, 10)}.` : "");
const VERDICTS = { good: "Good", weak: "Weak", no_signal: "No signal", unproven: "Unproven" };
const block = (title, ...children) => element("div", {}, element("h3", {}, title), ...children);
const columns = (...children) => element("div", { class: "columns" }, ...children);

function liftChart({ shares, model, one_hot: baseline }) {
  const line = (name, kind, curve) => ({ name, kind, points: shares.map((share, at) => [share, curve[at]]) });
  return chart(
    "Lift curve",
    { title: "Share of traffic bought, best first", ticks: [0.002, 0.01, 0.05, 0.2, 1], log: true, show: percent },
    { title: "Lift", ticks: evenTicks(Math.max(...model.curve, ...(baseline?.curve ?? []))), show: (lift) => `${short(lift)}×` },
    [line("", "guide", shares.map(() => 1)), ...(baseline ? [line("one-hot", "second", baseline.curve)] : []), line("model", "first", model.curve)],
  );
}

function calibrationChart({ calibration }) {
  const axis = { ticks: logTicks(calibration.flat().filter((rate) => rate > 0)), log: true, show: percent };
  const diagonal = [axis.ticks[0], axis.ticks.at(-1)].map((rate) => [rate, rate]);
  return chart("Calibration", { ...axis, title: "Predicted rate" }, { ...axis, title: "Observed rate; on the dashes it is as predicted" }, [
    { kind: "guide", points: diagonal },
    { kind: "first", points: calibration, dots: true },
  ]);
}

function campaignLifts(map, campaign) {
  const logits = map.products(unpack(campaign.dense, Float32Array));
  const own = unpack(campaign.own, Float32Array);
  unpack(campaign.places, Uint32Array).forEach((place, at) => (logits[place] += own[at]));
  return logits.map((logit) => 1 / (1 + Math.exp(-logit - campaign.intercept)) / campaign.summary.base_rate);
}

function campaignEvidence(campaign) {
  const { summary, model, one_hot: baseline, context } = campaign;
  if (!model) return [quiet(`Nothing can be measured yet. Its base rate of ${percent(summary.base_rate)} is an estimate too.`)];
  const outcomes = summary.goal === "click" ? "clicks" : "conversions";
  const method = campaign.later
    ? "Measured on the later examples that this report was given"
    : `Measured on ${campaign.left_out} that were left out of the fit`;
  const auc = (name, of) => of && [name, fixed(of.auc[0], 3), range(of.auc, 3)];
  const lift = (name, of) => of && [name, `${fixed(of.lift[0], 1)}×`, range(of.lift, 1)];
  const measures = [auc("AUC", model), auc("One-hot AUC", baseline), lift("Lift at 1%", model), lift("One-hot lift", baseline)];
  return [
    quiet(`${method}. Ranges are 95% intervals, from ${whole(campaign.evidence)} independent ${outcomes}.${through(summary)}`,
      context.length ? ` It also uses ${context.join(", ")}.` : ""),
    figures(
      ...measures.filter(Boolean),
      ["Base rate", percent(summary.base_rate), summary.goal ? `${outcomes} per impression` : summary.window ? `within ${summary.window}` : ""],
    ),
    columns(liftChart(campaign), campaign.calibration.length ? calibrationChart(campaign) : ""),
  ];
}

function campaignDetails(campaign, map) {
  const { summary, seeds } = campaign;
  const locate = (at) => {
    map.choose(at);
    map.node.scrollIntoView({ block: "center" });
  };
  const headings = summary.kind === "seeded" ? ["Domain", "Estimated lift"] : ["Domain", "Lift", summary.goal === "click" ? "Clicked" : "Converted"];
  const domains = (rows) => table(
    headings,
    rows.map(({ name, place, lift, positives, examples }) => [
      place === null ? name : link(name, () => locate(place)), times(lift), `${whole(positives)} of ${whole(examples)}`,
    ].slice(0, headings.length)),
  );
  return [
    element("h2", {}, summary.name),
    element("p", { class: "verdict" }, element("strong", {}, `${VERDICTS[summary.verdict]}. `), summary.verdict_text),
    seeds ? quiet(`Seeds: ${seeds.join(", ")}.`) : "",
    ...campaignEvidence(campaign),
    campaign.best.length ? columns(block("Best domains", domains(campaign.best)), block("Worst domains", domains(campaign.worst))) : "",
  ];
}

function showCampaigns({ campaigns, domains }) {
  let current;
  const map = domains && new PointMap(domains, "domain", (at) => `Lift of about ${times(map.lifts[at], 2)} for ${current.summary.name}.`);
  const list = table(
    ["Campaign", "Verdict", "AUC", "One-hot AUC", "Lift at 1%", "One-hot lift", "Positives"],
    campaigns.map(({ summary, model, one_hot: baseline }, at) => [
      link(summary.name, () => select(at)), VERDICTS[summary.verdict],
      fixed(model?.auc[0], 3), fixed(baseline?.auc[0], 3), fixed(model?.lift[0], 1), fixed(baseline?.lift[0], 1), whole(summary.positives),
    ]),
  );
  const rows = [...list.tBodies[0].rows];

  function select(at) {
    current = campaigns[at];
    list.querySelector("[aria-current]")?.removeAttribute("aria-current");
    rows[at].setAttribute("aria-current", "true");
    byId("colour").selectedIndex = at;
    byId("campaign").replaceChildren(...campaignDetails(current, map));
    map?.colour(campaignLifts(map, current));
  }

  const measured = campaigns.filter((each) => each.one_hot);
  const average = (which, measure, digits) => fixed(mean(measured.map((each) => each[which][measure][0])), digits);
  if (measured.length) byId("totals").append(
    figures(
      ["Campaigns", whole(campaigns.length)],
      ["Mean AUC", average("model", "auc", 3), `one-hot ${average("one_hot", "auc", 3)}`],
      ["Mean lift at 1%", `${average("model", "lift", 1)}×`, `one-hot ${average("one_hot", "lift", 1)}×`],
    ),
    quiet("Lift at 1% is how many times the base rate the best 1% of traffic converts at. One-hot is a model that knows only each domain's own conversions."),
  );
  byId("campaigns").append(list);
  byId("filter").addEventListener("input", ({ target }) => {
    const text = target.value.toLowerCase();
    rows.forEach((row, at) => (row.hidden = !campaigns[at].summary.name.toLowerCase().includes(text)));
  });
  byId("colour").append(...campaigns.map(({ summary }) => element("option", {}, summary.name)));
  byId("colour").addEventListener("change", ({ target }) => select(target.selectedIndex));
  if (map) byId("domains").append(map.node);
  else byId("domains").hidden = true;
  byId("bids").hidden = false;
  select(0);
}

function thresholdChart({ evidence: { thresholds }, threshold }) {
  const line = (name, kind, column) => ({ name, kind, points: thresholds.map((row) => [row[0], row[column]]) });
  return chart(
    "Precision and recall by threshold",
    { title: `Threshold; likely starts at ${percent(threshold)}`, ticks: evenTicks(thresholds.at(-1)[0] || 1), show: percent },
    { title: "", ticks: evenTicks(1), show: percent },
    [{ kind: "guide", points: [[threshold, 0], [threshold, 1]] }, line("precision", "first", 1), line("recall", "second", 2)],
  );
}

function siteSection(site) {
  const { summary, metrics, evidence } = site;
  const leads = (heading, all) => element("div", { class: "scroll", tabindex: 0 }, table(
    [heading, "Sessions", "Converted"],
    all.map(({ pages, sessions, converted }) => [pages.join(" → "), whole(sessions), percent(converted / sessions)]),
  ));
  const section = element("section", { class: "site" },
    element("h2", {}, `Site: ${summary.name}`),
    quiet(`Measured on ${whole(metrics.views)} views of held-out sessions, which also chose the threshold.${through(summary)}`),
    figures(
      ["Form-fill AUC", fixed(metrics.auc, 3)],
      ["Average precision", fixed(metrics.average_precision, 3), `base rate ${percent(summary.base_rate)}`],
      ["Precision", percent(metrics.precision), "at the threshold"],
      ["Recall", percent(metrics.recall), "at the threshold"],
      ["Next page right", metrics.next_page_hit_at_1 === null ? "none" : percent(metrics.next_page_hit_at_1), "exits aside"],
    ),
    columns(thresholdChart(site), block("Pages that lead to the form",
      quiet(`Sessions that convert on the page or after it. Of all sessions, ${percent(evidence.converting_share)} convert.`),
      leads("Page", evidence.pages))),
    block("Paths that lead to the form", quiet("The last pages up to a conversion, commonest first."), leads("Path", evidence.paths)),
  );
  if (site.map) {
    const map = new PointMap(site.map, "page", (at) => `Its sessions go on to convert ${times(map.lifts[at], 2)} as often as sessions do.`);
    map.colour(unpack(site.lifts, Float32Array));
    section.append(block("Map of pages", quiet("Pages lie close when the model treats them alike. The colour is how often their sessions go on to convert."), map.node));
  }
  return section;
}

byId("version").textContent = `Version ${report.version}, written on ${report.written.slice(0, 10)}`;
if (report.campaigns.length) showCampaigns(report);
byId("sites").append(...report.sites.map(siteSection));
