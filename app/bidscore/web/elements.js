"use strict";
// Builds elements and formats numbers, for the page at / and the report.
// These helpers only ever set text, so nothing is parsed as markup.

const byId = (id) => document.getElementById(id);

// Gives a node its attributes and children. An attribute such as `onclick` becomes a listener.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

const element = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const quiet = (...text) => element("p", { class: "quiet" }, ...text);
const link = (text, onclick) => element("button", { type: "button", class: "link", onclick }, text);
const whole = (value) => value.toLocaleString("en");
const short = (value, digits = 3) => value.toLocaleString("en", { maximumSignificantDigits: digits });
const times = (lift, digits) => (lift < 0.01 ? "<0.01×" : `${short(lift, digits)}×`);
const percent = (share) => (share > 0 && share < 1e-6 ? "<0.0001%" : `${short(100 * share, share < 1e-4 ? 1 : 3)}%`);

// Builds a table. `shares`, from 0 to 1, draws a bar behind each row.
function table(headings, rows, shares) {
  const lines = rows.map((cells, index) => {
    const line = element("tr", shares ? { class: "bar" } : {}, ...cells.map((cell) => element("td", {}, cell)));
    if (shares) line.style.setProperty("--share", `${100 * shares[index]}%`);
    return line;
  });
  const head = element("tr", {}, ...headings.map((text) => element("th", { scope: "col" }, text)));
  return element("table", {}, element("thead", {}, head), element("tbody", {}, ...lines));
}

// Builds a row of tiles. Each figure is a name, a value and an optional remark.
function figures(...entries) {
  const tile = ([name, value, remark = ""]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value, element("small", {}, remark)));
  return element("dl", {}, ...entries.map(tile));
}
