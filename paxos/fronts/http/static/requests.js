// Asks the node. A Refusal is the node's own answer; any other error means that none came.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// JavaScript would round a large integer, and write 1.0 as 1.
function keepDigits(name, value, context) {
  const changed = typeof value === "number" && context && String(value) !== context.source;
  return changed ? JSON.rawJSON(context.source) : value;
}

export const parseExactly = (text) => JSON.parse(text, keepDigits);

export async function get(url, signal) {
  const response = await fetch(url, { signal });
  if (response.ok) return response;
  throw new Refusal(response.status, (await response.json()).error);
}

export const query = (parameters) =>
  new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();

export const viewUrl = (parameters) => `/view?${query(parameters)}`;

// The reads behind one update of one panel, and what they cost the node.
export class Reader {
  costMs = 0;

  constructor(signal) {
    this.signal = signal;
  }

  async read(parameters) {
    const signal = AbortSignal.any([this.signal, AbortSignal.timeout(60_000)]);
    const response = await get(viewUrl(parameters), signal);
    this.costMs += Number(response.headers.get("Server-Timing").split("dur=")[1]);
    return parseExactly(await response.text());
  }

  // The first documents of a listing or a history, however many pages hold them.
  async first(wanted, parameters) {
    const found = [];
    while (parameters && found.length < wanted) {
      const { documents, next } = await this.read({ ...parameters, limit: wanted - found.length });
      found.push(...documents);
      parameters = next && Object.fromEntries(new URL(next, location).searchParams);
    }
    return found;
  }
}
