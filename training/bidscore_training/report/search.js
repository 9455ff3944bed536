// Finds domains and pages on a map from what a user typed or pasted.
// A query is { keys, fragment }: whole names to try in order, and then text that a name may contain.

const URL_SCHEME = /^(?:[a-z][a-z0-9+.-]*:)?\/\//;
const URL_ORIGIN = /^(?:(?:https?:)?\/\/[^/?#]*|(?:[a-z0-9-]+\.)+[a-z]{2,}(?::\d+)?(?=\/))/;

// Reads a host out of a domain or URL, without "www.", as the server does. Its parent domains are tried next.
function domainQuery(text) {
  if (text.startsWith("app:")) return { keys: [text], fragment: text };
  const authority = text.replace(URL_SCHEME, "").split(/[/?#]/)[0];
  const withoutUserOrPort = authority.replace(/^.*@/, "").replace(/:\d*$/, "");
  const host = punycode(withoutUserOrPort).replace(/^(?:www\.)+/, "").replace(/\.$/, "");
  const labels = host.split(".");
  const parents = labels.slice(1, -1).map((_, index) => labels.slice(index + 1).join("."));
  return { keys: [host, `app:${host}`, ...parents], fragment: host };
}

// Spells an international host in ASCII, as its key is.
function punycode(host) {
  const isAscii = /^[ -~]*$/.test(host);
  return isAscii || !URL.canParse(`http://${host}`) ? host : new URL(`http://${host}`).hostname;
}

// Reads a page out of a path or URL. It is tried with its sorted parameters, and then without them.
function pageQuery(text) {
  const [address, anchor = ""] = percentDecoded(text).replace(URL_ORIGIN, "/").replace(/^\/+/, "/").split("#");
  const [fullPath, parameters = ""] = address.split("?");
  const isRoute = /^!?\//.test(anchor); // a single-page application keeps its route after the #
  const withRoute = isRoute ? `${fullPath.replace(/\/$/, "")}/#${anchor.split("?")[0]}` : fullPath;
  const path = withRoute.replace(/(.)\/+$/, "$1");
  const withParameters = `${path}?${parameters.split("&").sort().join("&")}`;
  return { keys: [text, withParameters, path], fragment: path || text };
}

function percentDecoded(text) {
  try {
    return decodeURI(text).toLowerCase();
  } catch {
    return text; // it has a % that starts no escape
  }
}

// Gives the index of every name that matches, with whole names first.
function matchingPoints(names, { keys, fragment }) {
  const points = new Set(keys.map((key) => names.indexOf(key)).filter((point) => point >= 0));
  names.forEach((name, point) => {
    if (name.includes(fragment)) points.add(point);
  });
  return [...points];
}
