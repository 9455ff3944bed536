// Sends the bid form, and shows each impression's scores.

const FIRST_CAMPAIGNS = 20; // shown until the user asks for all
const MAX_BAR_LIFT = 20; // a bar is full at this lift, and at its inverse
const VERDICTS = { good: "good", weak: "weak", no_signal: "no signal", unproven: "unproven" };
const BASIS_TEXTS = {
  embedding: () => "It was learnt from visits.",
  examples: () => "It is known only from campaigns' examples or seeds.",
  parent: (matched) => `It is scored as its parent, ${matched}.`,
  name: () => "It was never seen, so it is scored from its spelling.",
  none: () => "Nothing is known of it.",
};

function scoreForm() {
  const text = byId("bid").value.trim();
  return scoreBid(isWholeRequest(text) ? text : JSON.stringify(requestFor(text), null, 1), FIRST_CAMPAIGNS);
}

function scoreBid(body, top) {
  const place = byId("scores");
  const path = `v1/score?per_imp=true&top=${top}`;
  return showAnswer(place, fetchScores(path, body), (answer) => [
    inventoryLine(answer.inventory),
    ...answer.imps.flatMap((impression, index) => [
      answer.imps.length > 1 ? element("h3", {}, `Slot ${impression.id}`) : "",
      ...scoreTable(impression.scores, body, index),
    ]),
    hiddenCampaignsNotice(answer.scores.length, body),
    sentRequest(place, path, body),
    ...readAndSkipped(body),
  ]);
}

async function fetchScores(path, body) {
  const answer = await call(path, body);
  await loadCatalog(answer.model); // for the verdicts, in case the version has just changed
  showConnected();
  return answer;
}

function inventoryLine({ key, matched, basis, source }) {
  if (!key) return element("p", {}, "No site or app could be read from this, so the scores say nothing of one.");
  const kind = APP_PREFIX.test(key) ? "The app " : "The site ";
  const name = element("strong", {}, key.replace(APP_PREFIX, ""));
  return element("p", {}, kind, name, `, from ${source}. ${BASIS_TEXTS[basis](matched)}`);
}

function hiddenCampaignsNotice(shown, body) {
  const total = catalog.campaigns.size;
  if (shown >= total) return "";
  const showAll = link(`Show all ${whole(total)}`, () => scoreBid(body, total));
  return element("p", {}, `These are the ${shown} highest lifts of ${whole(total)} campaigns. `, showAll);
}

// Builds the bars' scale, and a table in which each score has a row of numbers and a row with its bar and notes.
function scoreTable(scores, body, impressionIndex) {
  if (!scores.length) return [quiet("This version has no campaign.")];
  const hasBids = scores.some((score) => score.cpm !== undefined);
  const headings = ["Campaign", "Lift", "Probability", "Percentile", ...(hasBids ? ["Bid"] : [])];
  const groups = scores.map((score) => {
    const cells = [score.campaign, times(score.lift), percent(score.probability), score.percentile.toFixed(1)];
    if (hasBids) cells.push(score.cpm === undefined ? "none" : short(score.cpm));
    const why = element("div", { class: "why" });
    const notes = quiet(scoreNotes(score), " ", whyButton(why, body, impressionIndex, score.campaign));
    return element(
      "tbody",
      {},
      element("tr", { class: "numbers" }, ...cells.map((text) => element("td", {}, text))),
      element("tr", { class: "notes" }, element("td", { colspan: headings.length }, liftBar(score.lift), notes, why)),
    );
  });
  const head = element("tr", {}, ...headings.map((text) => element("th", { scope: "col" }, text)));
  const marks = [`← ${times(1 / MAX_BAR_LIFT)}`, "1× is average", `${times(MAX_BAR_LIFT)} →`];
  return [
    element("p", { class: "axis quiet", "aria-hidden": true }, ...marks.map((mark) => element("span", {}, mark))),
    element("table", { class: "scores" }, element("thead", {}, head), ...groups),
  ];
}

function scoreNotes(score) {
  const verdict = catalog.campaigns.get(score.campaign)?.verdict;
  const notes = [];
  if (verdict) notes.push(`Verdict: ${VERDICTS[verdict]}.`);
  if (score.estimated) notes.push("Estimated from seeds.");
  if (score.cpm === 0) notes.push("Paused, or blocked here.");
  if (score.deals) notes.push(`Deals: ${score.deals.join(", ")}.`);
  if (score.segments) notes.push(`Segments: ${score.segments.join(", ")}.`);
  return notes.join(" ");
}

// Builds a bar that grows from the middle on a log scale, so lifts of 2 and 0.5 are equally long on opposite sides.
function liftBar(lift) {
  const share = Math.min(Math.abs(Math.log(lift)) / Math.log(MAX_BAR_LIFT), 1);
  const bar = element("div", { class: lift < 1 ? "below" : "above" });
  bar.style.width = `${50 * share}%`;
  return element("div", { class: "lift-bar" }, bar);
}

// The other fields do not apply to a whole request, which also needs more room.
function fitFormToText() {
  const isWhole = isWholeRequest(byId("bid").value);
  byId("bid").rows = isWhole ? 10 : 2;
  byId("bid-fields").disabled = isWhole;
  byId("edit-request").disabled = isWhole;
  byId("pasted-note").hidden = !isWhole;
}

function editAsRequest() {
  const field = byId("bid");
  const request = requestFor(field.value.trim() || field.placeholder);
  field.value = JSON.stringify({ ...request, user: { id: "never-read" } }, null, 1);
  fitFormToText();
  field.focus();
  scoreForm();
}

// Enter sends a name. In a whole request it starts a new line, and Ctrl-Enter sends.
function sendOnEnter(event) {
  const startsLine = event.shiftKey || isWholeRequest(byId("bid").value);
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey || !startsLine)) {
    event.preventDefault();
    byId("bid-form").requestSubmit();
  }
}

function startScores() {
  addSlot();
  fitFormToText();
  onSubmit("bid-form", scoreForm);
  byId("bid").addEventListener("input", fitFormToText);
  byId("bid").addEventListener("keydown", sendOnEnter);
  byId("edit-request").addEventListener("click", editAsRequest);
  byId("add-slot").addEventListener("click", () => addSlot().querySelector("input").focus());
  // A browser cannot point at a bad field inside a closed fold.
  byId("bid-options").addEventListener("invalid", () => (byId("bid-options").open = true), { capture: true });
}
