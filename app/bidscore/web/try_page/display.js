// Shows the progress and the result of a call in one place on the page.

const WAITING_NOTICE_MS = 500;
const latestCalls = new WeakMap(); // for each place, a token of the only call that may still fill it

// Waits for `answering`, and fills `place` with the nodes that `render` makes of the answer, or with the error.
// A later call for the same place wins, and then `render` is not run.
async function showAnswer(place, answering, render) {
  const token = {};
  latestCalls.set(place, token);
  const isLatest = () => latestCalls.get(place) === token;
  const sayWaiting = () => isLatest() && place.replaceChildren(quiet("Waiting for the server…"));
  const timer = setTimeout(sayWaiting, WAITING_NOTICE_MS);
  try {
    const answer = await answering;
    if (isLatest()) place.replaceChildren(...render(answer));
  } catch (fault) {
    if (fault instanceof Outage) showDisconnected(fault);
    const classes = fault instanceof Outage ? "error outage" : "error";
    if (isLatest()) place.replaceChildren(element("p", { class: classes, role: "alert" }, fault.message));
  } finally {
    clearTimeout(timer);
  }
}

// Empties a place, and drops any answer that is on its way there.
function clearAnswer(place) {
  latestCalls.delete(place);
  place.replaceChildren();
}

// Builds a fold with the request as it was sent. It stays open if the one that it replaces, in `place`, was.
function sentRequest(place, path, body, ...remarks) {
  const attributes = place.querySelector("details")?.open ? { open: "" } : {};
  const text = element("pre", {}, `POST /${path}\n\n${body}`);
  return element("details", attributes, element("summary", {}, "The request that was sent"), text, ...remarks);
}

function onSubmit(formId, action) {
  byId(formId).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}
