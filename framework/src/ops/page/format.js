// Numbers, times and records, as text.

/** @import {Data} from "./api.js" */

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const whole = WHOLE.format;

/** @param {number} number */
export const short = (number) => SHORT.format(Math.round(number * 10) / 10);

/** @param {number} number @param {string} noun */
export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 100) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

/** @param {{topic: string, partition: number, offset: number}} record */
export const place = ({ topic, partition, offset }) => `${topic}:${partition}:${offset}`;

/** @param {?Data} data @param {string} none */
export function text(data, none) {
  if (data === null) return none;
  return typeof data === "string" ? data : `base64 ${data.base64}`;
}

/** Spells out the characters that hide or reorder others. @param {string} text */
export function visible(text) {
  return text.replace(
    /(?![\n\t]|\r\n)[\p{Cc}\p{Bidi_Control}\u200b\ufeff]/gu,
    (hidden) => `\\u{${hidden.charCodeAt(0).toString(16)}}`,
  );
}

/** @param {string} text */
export function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Indents JSON token by token, since parsing it would round large numbers. @param {string} text */
export function indent(text) {
  if (!isJson(text)) return text;
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\}|\[\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") {
      depth += 1;
      return token + line();
    }
    if (token === "}" || token === "]") {
      depth -= 1;
      return line() + token;
    }
    if (token === ",") return token + line();
    return token === ":" ? ": " : token.trim();
  });
}

/** Undoes `text` and `visible`, so that a key can be searched for as it is shown. @param {string} shown @returns {Data} */
export function bytesOf(shown) {
  const base64 = /^base64 ((?:[\w+/]{4})*(?:[\w+/]{2}==|[\w+/]{3}=)?)\s*$/.exec(shown)?.[1];
  if (base64) return { base64 };
  return shown.replace(/\\u\{([\da-f]{1,4})\}/g, (_, code) => String.fromCharCode(Number.parseInt(code, 16)));
}
