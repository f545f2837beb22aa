// Addresses within the console: `#/PAGE/ID?QUERY`.

export function href(page, id, query) {
  const search = queryString(query);
  return `#/${page}${id ? `/${encodeURIComponent(id)}` : ""}${search}`;
}

export function queryString(query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const text = String(new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")));
  return text && `?${text}`;
}

export function currentRoute() {
  const [, page, id, search] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/);
  const query = Object.fromEntries(new URLSearchParams(search));
  try {
    return { page: page || "inbox", id: decodeURIComponent(id), query };
  } catch {
    return { page: "unknown", id, query };
  }
}

/** Changes the address without drawing the page again or adding to the history. */
export const rewrite = (address) => history.replaceState(null, "", address);
