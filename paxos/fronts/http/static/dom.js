// Builds and updates elements. A string only ever becomes a text node, never markup.

export const $ = (id) => document.getElementById(id);

function fill(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) made.setAttribute(name, value);
  }
  made.append(...children.flat().filter((child) => child !== ""));
  return made;
}

export const element = (name, attributes, ...children) =>
  fill(document.createElement(name), attributes, children);
export const shape = (name, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);
export const span = (kind, ...children) => element("span", { class: kind }, ...children);

// Changes only what differs, so that the reader keeps their focus, selection and scrolling.
// Children are matched by data-id, or else by position. One with data-fixed is left as it is.
export function update(parent, ...children) {
  const focusable = () => [...parent.querySelectorAll("a[href], button")];
  const focused = document.activeElement;
  const place = focusable().indexOf(focused);
  match(parent, [...element("div", {}, ...children).childNodes]);
  if (place >= 0 && document.activeElement !== focused) {
    const left = focusable();
    (left[place] ?? left.at(-1))?.focus({ preventScroll: true });
  }
}

function match(parent, children) {
  const identity = (node, n) => `${node.nodeName} ${node.dataset?.id ?? `#${n}`}`;
  const old = new Map([...parent.childNodes].map((node, n) => [identity(node, n), node]));
  const wanted = children.map((child, n) => {
    const kept = old.get(identity(child, n));
    old.delete(identity(child, n));
    return kept ? mend(kept, child) : child;
  });
  for (const gone of old.values()) gone.remove();
  let next = parent.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

function mend(kept, fresh) {
  if (kept.dataset?.fixed !== undefined || kept.isEqualNode(fresh)) return kept;
  if (kept.nodeType === Node.TEXT_NODE) return Object.assign(kept, { data: fresh.data });
  for (const name of kept.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) kept.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) kept.setAttribute(name, value);
  match(kept, [...fresh.childNodes]);
  return kept;
}
