// Small pieces that the sections of the report share.

const MISSING = "–";

const fixed = (value, digits) => (value === null || value === undefined ? MISSING : value.toFixed(digits));
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const columns = (...children) => element("div", { class: "columns" }, ...children);
const dataThrough = (summary) => (summary.data_through ? ` Its data runs to ${summary.data_through.slice(0, 10)}.` : "");

// Builds a heading, a note that says how to read what follows, and that content.
const explained = (title, note, ...content) => element("div", {}, element("h3", {}, title), quiet(note), ...content);

// Builds a row of tiles. Each has a name, a value, an optional remark beside the value, and its meaning in plain words.
function measureTiles(measures) {
  const tile = ({ name, value, remark = "", meaning }) =>
    element("div", {},
      element("dt", {}, name),
      element("dd", {}, value, " ", element("small", {}, remark)),
      element("dd", { class: "meaning" }, meaning));
  return element("dl", { class: "measures" }, ...measures.map(tile));
}

// Decodes base64 into a typed array, such as a Float32Array.
function unpack(base64, TypedArray) {
  if (Uint8Array.fromBase64) return new TypedArray(Uint8Array.fromBase64(base64).buffer);
  const letters = atob(base64);
  const bytes = new Uint8Array(letters.length);
  for (let index = 0; index < letters.length; index++) bytes[index] = letters.charCodeAt(index);
  return new TypedArray(bytes.buffer);
}
