// One version's value, whole, with its type. Nothing stored is ever given to the browser as markup.

import { element, span } from "./dom.js";
import { size } from "./format.js";
import { get, parseExactly, Refusal, viewUrl } from "./requests.js";
import * as text from "./text.js";

const UNASKED_BYTES = 2 ** 20;
const HEX_BYTES = 4096;
const TAGGED = new Map(Object.entries({
  $bytes: "binary", $float: "number", $timestamp: "timestamp", $ext: "extension",
}));
// By their first bytes. SVG is left out, since it can hold scripts.
const IMAGES = {
  png: /^\x89PNG\r\n/, jpeg: /^\xff\xd8\xff/, gif: /^GIF8[79]a/, webp: /^RIFF.{4}WEBP/s,
};

// `bytes` has one character for each byte.
function binary(bytes) {
  const format = Object.keys(IMAGES).find((name) => IMAGES[name].test(bytes));
  if (format) {
    const image = element("img", { src: `data:image/${format};base64,${btoa(bytes)}`, alt: "" });
    return [`${format.toUpperCase()} image, ${size(bytes.length)}`, image];
  }
  const kind = `binary, ${size(bytes.length)}`;
  if (bytes.length > HEX_BYTES) return [kind, ""];
  const hex = [...bytes].map((byte) => byte.charCodeAt(0).toString(16).padStart(2, "0"));
  return [kind, element("pre", {}, hex.join(" "))];
}

function kindOf(value) {
  if (value === null) return "null";
  if (Array.isArray(value)) return "list";
  if (JSON.isRawJSON?.(value)) return "number";
  if (typeof value !== "object") return typeof value;
  return TAGGED.get(Object.keys(value).join()) ?? "map";
}

// The name of the value's type, and the element that shows it.
function described(value) {
  if (typeof value === "string") {
    return [`text, ${size(new Blob([value]).size)}`, text.prose(value)];
  }
  const kind = kindOf(value);
  return kind === "binary" ? binary(atob(value.$bytes)) : [kind, text.json(value)];
}

async function fetched(url) {
  const response = await get(url);
  const [type, body] = [response.headers.get("Content-Type"), await response.arrayBuffer()];
  if (type === "application/msgpack") return [`msgpack, ${size(body.byteLength)}`, ""];
  if (type === "application/octet-stream") {
    return binary(Array.from(new Uint8Array(body), (byte) => String.fromCharCode(byte)).join(""));
  }
  const decoded = new TextDecoder("utf-8", { ignoreBOM: true }).decode(body);
  return described(type === "application/json" ? parseExactly(decoded) : decoded);
}

// A saved file should not open as a page or a program either. The browser adds .txt or .json.
function fileName(key) {
  const name = key.split("/").at(-1) || "value";
  return /\.(png|jpe?g|gif|webp|txt|json|csv)$/i.test(name) ? name : name.replaceAll(".", "_");
}

export function valueOf(record, opened) {
  const url = viewUrl({ key: record.key, at: record.revision });
  const [kind, body] = "value" in record ? described(record.value) : [size(record.size), ""];
  const caption = span("kind", kind);
  const download = element("a", { href: url, download: fileName(record.key) }, "Download");
  const heading = element("p", {}, caption, download);
  const box = element("div", { class: "value", "data-fixed": "" }, heading, body);
  if ("value" in record) return box;

  const button = element("button", {}, "Show");
  let loading = false;
  button.onclick = async () => {
    if (loading) return;
    [loading, caption.textContent] = [true, "Loading…"];
    try {
      const [kind, body] = await fetched(url);
      caption.textContent = kind;
      box.append(body);
      if (document.activeElement === button) download.focus({ preventScroll: true });
      button.remove();
    } catch (error) {
      const reason = error instanceof Refusal ? error.message : "The node did not answer.";
      caption.replaceChildren(span("bad", reason));
      loading = false;
    }
  };
  download.after(button);
  if (opened && record.size <= UNASKED_BYTES) button.onclick();
  return box;
}
