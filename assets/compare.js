// A side's controls are a view of its box of name=value settings, which alone is sent.
const QUOTED = String.raw`"(?:[^"\\]|\\.)*"`;
const assignment = (name) => new RegExp(String.raw`${QUOTED}|(?<=^|[\s,])(${name.replaceAll("_", "[_-]")}\s*=\s*)([^\s,"]+)(,?[ \t]*)`, "gi");

function valueIn(typed, name) {
  return [...(typed ?? "").matchAll(assignment(name))].find((match) => match[1])?.[2];
}

/** The value for each control. One that already agrees is left alone, as it may be half typed. */
function readControls(names, typed, ...shown) {
  return Object.entries(names).map(([name, isNumber], i) => {
    const text = valueIn(typed, name);
    const value = isNumber ? (Number.isFinite(Number(text)) ? Number(text) : null) : (text ?? "default");
    return value === shown[i] ? { __type__: "update" } : value;
  });
}

function writeControl(name, typed, value) {
  const isSet = ![null, undefined, "", "default"].includes(value);
  if (valueIn(typed, name) !== undefined) {
    const rewritten = typed.replace(assignment(name), (all, start, _, end) => (start ? (isSet ? start + value + end : "") : all));
    return rewritten.replace(/,\s*$/, "");
  }
  if (!isSet) return typed;
  // A value with spaces takes a whole line.
  const isShort = new RegExp(String.raw`^(\s*[\w-]+\s*=\s*(${QUOTED}|[^\s,"]+),?)*\s*$`).test(typed ?? "");
  return [(typed ?? "").trim().replace(/,$/, ""), `${name}=${value}`].filter(Boolean).join(isShort ? ", " : "\n");
}
