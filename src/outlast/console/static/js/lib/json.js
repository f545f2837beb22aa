// JSON whose numbers keep their digits, such as a 64-bit id or the ".0" of a float, in any browser.

// While the browser's own JSON handles it, such a number is a string that begins with this mark.
const MARK = `number-${crypto.getRandomValues(new Uint32Array(4)).join("-")}:`;
const MARKED = new RegExp(`"${MARK}([^"]+)"`, "g");
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

class Digits {
  constructor(text) {
    this.text = text;
  }

  toJSON() {
    return MARK + this.text;
  }
}

/** A number that JavaScript would write in another way becomes a `Digits`. */
export function parseExact(text) {
  const plain = JSON.parse(text);
  const marked = text.replace(TOKEN, (token) => (token[0] === '"' || String(Number(token)) === token ? token : `"${MARK}${token}"`));
  const revive = (_, value) => (typeof value === "string" && value.startsWith(MARK) ? new Digits(value.slice(MARK.length)) : value);
  return marked === text ? plain : JSON.parse(marked, revive);
}

export const stringify = (value, indent) => JSON.stringify(value, null, indent).replace(MARKED, "$1");

function withFigures(value) {
  if (value instanceof Digits) return Number(value.text);
  if (value && typeof value === "object") {
    for (const name of Object.keys(value)) if (name !== "arguments" && name !== "output") value[name] = withFigures(value[name]);
  }
  return value;
}

/** An answer of the API. Its own figures are numbers, while arguments and outputs stay exact. */
export const parseAnswer = (text) => withFigures(parseExact(text));

/** A short checksum that is the same for equal values, whatever the order of keys or the spelling of a fraction. */
export function checksum(whole) {
  function normal(name, value) {
    const given = this[name];
    if (given instanceof Digits) return /^-?\d+$/.test(given.text) ? value : Number(given.text);
    return given && Object.getPrototypeOf(given) === Object.prototype ? Object.fromEntries(Object.entries(given).sort(([a], [b]) => (a < b ? -1 : 1))) : value;
  }
  let sum = 0;
  for (const character of JSON.stringify(whole, normal).replace(MARKED, "$1")) sum = (sum * 131 + character.codePointAt(0)) % 68_719_476_731;
  return sum;
}
