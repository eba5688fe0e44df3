// A part of the page that loads something from the store, and keeps it up to date.

import { span, update } from "./dom.js";
import { Reader, Refusal } from "./requests.js";

const REST_PER_COST = 100; // so a panel takes at most a hundredth of the node's time
const LONGEST_REST_MS = 60_000;
const LONGEST_PRESS_MS = 5000;

export const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

// Nothing moves under a pressed button or finger, or the click would miss.
let heldUntil = 0;
const hold = (ms) => () => (heldUntil = performance.now() + ms);
addEventListener("pointerdown", hold(LONGEST_PRESS_MS));
for (const end of ["pointerup", "pointercancel"]) addEventListener(end, hold(100));

export class Panel {
  #note; #load; #draw; #subject; #controller; #content;
  #slot; #loadedSlot; #busy = false; #restUntil = 0;

  // `load(subject, reader, content so far)` gives the content. `draw` is given it, if any.
  constructor(note, load, draw) {
    [this.#note, this.#load, this.#draw] = [note, load, draw];
  }

  // Resolves once there is an answer. What was shown for another subject goes at once.
  async show(subject) {
    const changed = JSON.stringify(subject) !== JSON.stringify(this.#subject);
    if (changed) {
      this.#controller?.abort();
      this.#controller = new AbortController();
      [this.#subject, this.#content] = [subject, undefined];
      update(this.#note, subject ? "Loading…" : "");
    }
    this.#draw(this.#content);
    if (changed && subject) await this.#fetch();
  }

  // The store changes only when the node applies a slot.
  refresh(slot) {
    this.#slot = slot;
    const due = !this.#busy && performance.now() >= this.#restUntil;
    if (this.#subject && due && slot !== this.#loadedSlot) this.#fetch();
  }

  async #fetch() {
    const reader = new Reader(this.#controller.signal);
    [this.#busy, this.#loadedSlot] = [true, this.#slot];
    const outcome = await this.#load(this.#subject, reader, this.#content).catch((error) => error);
    while (this.#content && performance.now() < heldUntil) await pause(50);
    if (reader.signal.aborted) return;
    this.#busy = false;
    this.#restUntil = performance.now() + Math.min(reader.costMs * REST_PER_COST, LONGEST_REST_MS);
    if (!(outcome instanceof Error)) {
      this.#content = outcome;
      update(this.#note, outcome.note ?? "");
    } else if (outcome instanceof Refusal && outcome.status !== 503) {
      this.#content = undefined;
      update(this.#note, span("bad", outcome.message));
    } else {
      // What is shown stays, and the header says that the node is silent.
      this.#loadedSlot = NaN;
      if (outcome instanceof Refusal) update(this.#note, span("bad", outcome.message));
      else if (!this.#content) update(this.#note, "Waiting for the node…");
    }
    this.#draw(this.#content);
  }
}
