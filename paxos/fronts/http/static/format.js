// Figures as text. One that is not known is left blank.

const known = (format) => (value) => (value === null || value === undefined ? "" : format(value));

export const number = known((value) => value.toLocaleString("en"));
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export const size = known((bytes) => {
  const units = [[2 ** 40, "TiB"], [2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"]];
  const [unit, name] = units.find(([unit]) => bytes >= unit) ?? [];
  return unit ? `${(bytes / unit).toFixed(1)} ${name}` : counted(bytes, "byte");
});

export const duration = known((seconds) => {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [unit, name] = units.find(([unit]) => seconds >= 2 * unit) ?? [1, "s"];
  return `${Math.floor(seconds / unit)} ${name}`;
});

// In the reader's time zone. Swedish dates are written as in ISO 8601.
export const date = known((moment) => new Date(moment).toLocaleString("sv"));
