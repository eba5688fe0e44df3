// What is shown is all in the address, so it can be reloaded, shared and gone back to.
//
//   prefix, selector   which documents are listed
//   start or end       the page begins at this key, or stops short of it
//   key, at            whose history is shown, and from which revision back

import { element } from "./dom.js";
import { query } from "./requests.js";

export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const addressWith = (changes) => `#${query({ ...address(), ...changes })}`;

// With no changes it leads nowhere, but keeps its place.
export const link = (changes, ...children) =>
  element("a", { href: changes ? addressWith(changes) : undefined }, ...children);
