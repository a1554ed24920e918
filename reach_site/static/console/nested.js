// Draws controls for a value with parts, and keeps its JSON in a hidden box. registry/admin/nested.py is the other half.
//
// A value is a node: {kind, text}, {kind: "array", items} or {kind: "object", pairs}, and {} while it is not set.
// Numbers stay text throughout, so that none loses a digit.

// A group with more fields than this shows only those that are required or set, and offers the rest.
const FIELDS_SHOWN = 6;
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
const TOKEN = /"(?:[^"\\]|\\.)*"|[{}[\]]|[^\s,:{}[\]"]+/g;

const words = document.getElementById("nested-words").dataset;
let controls = 0;

function parse(text) {
  if (!text.trim()) return {};
  try {
    JSON.parse(text);
  } catch {
    return { kind: "string", text };
  }
  const tokens = text.match(TOKEN).reverse();
  const until = (end, read) => {
    const found = [];
    while (tokens.at(-1) !== end) found.push(read());
    tokens.pop();
    return found;
  };
  const next = () => {
    const token = tokens.pop();
    if (token === "[") return { kind: "array", items: until("]", next) };
    if (token === "{") return { kind: "object", pairs: until("}", () => [next().text, next()]) };
    if (token.startsWith('"')) return { kind: "string", text: JSON.parse(token) };
    return { kind: NUMBER.test(token) ? "number" : token === "null" ? "null" : "boolean", text: token };
  };
  return next();
}

function write(node) {
  if (node.kind === "array") return `[${node.items.map(write).filter(Boolean)}]`;
  if (node.kind === "object") {
    return `{${node.pairs.filter(([, each]) => each.kind).map(([name, each]) => `${JSON.stringify(name)}:${write(each)}`)}}`;
  }
  if (!node.kind) return "";
  // What is no number stays text, for the schema to refuse.
  const isText = node.kind === "string" || (node.kind === "number" && !NUMBER.test(node.text.trim()));
  return isText ? JSON.stringify(node.text) : node.text.trim();
}

function become(node, other) {
  for (const key of Object.keys(node)) delete node[key];
  Object.assign(node, other);
}

function blank(kind) {
  if (kind === "true" || kind === "false" || kind === "null") return parse(kind);
  return kind ? { kind, text: "", items: [], pairs: [] } : {};
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function select(label, options, value, oninput) {
  const made = element("select", { ariaLabel: label, oninput }, ...options.map(([key, text]) => new Option(text, key)));
  made.value = value;
  return made;
}

function button(text, label, onclick) {
  return element("button", { type: "button", ariaLabel: `${text}: ${label}`, onclick }, text);
}

class Editor {
  constructor(box, shapes, label) {
    Object.assign(this, { box, shapes, value: parse(box.value) });
    this.view = element("div", { className: "reach-nested", role: "group", ariaLabel: label });
    this.view.append(this.draw(this.value, 0, label, "alwaysSet" in box.dataset));
    // A control's own handler has run by the time its event arrives here.
    this.view.addEventListener("input", () => (box.value = write(this.value)));
  }

  // `name` says in full what the value is, for the labels of its controls. A `kept` one cannot be cleared.
  draw(node, position, name, kept = false) {
    const shape = this.shapes[position];
    const view = element("div", { className: "reach-nested-value" });
    // Makes a change that adds or removes controls, and then puts the focus on the node that the change returns.
    const change = (edit) => () => {
      const focused = edit() ?? node;
      fill();
      const near = focused.view?.isConnected ? focused.view : view;
      near.querySelector("input, select, textarea, button")?.focus();
      view.dispatchEvent(new Event("input", { bubbles: true }));
    };
    const fill = () => {
      view.replaceChildren(...this.controls(node, shape, name, kept, change).filter(Boolean));
      node.view = view;
    };
    fill();
    return view;
  }

  controls(node, shape, name, kept, change) {
    if (shape.choices && !["array", "object"].includes(node.kind)) return [this.choice(node, shape, name)];
    // A mistyped number comes back as text, and must be a number again once it is corrected.
    const isMistyped = node.kind === "string" && !shape.kinds.includes("string") && !NUMBER.test(node.text);
    if (isMistyped && shape.kinds.includes("number")) node.kind = "number";
    const kinds = [...new Set([...shape.kinds, node.kind ?? shape.kinds[0]])];
    const only = kinds.length === 1 && !["boolean", "null"].includes(kinds[0]) && kinds[0];
    const kind = only || node.kind;
    const found = [!only && this.kindChoice(node, kinds, name, change)];
    if (kind === "string" || kind === "number") found.push(this.text(node, kind, shape, name, only));
    if (kind === "array") found.push(...this.list(node, shape, name, only, change));
    if (kind === "object") {
      if (kept && !node.kind) become(node, blank("object"));
      if (!node.kind) return [button(words.fill, name, change(() => become(node, blank("object"))))];
      found.push(...this.group(node, shape, name, only && !kept && change(() => become(node, {})), change));
    }
    return found;
  }

  choice(node, shape, name) {
    const options = new Map([["", words.unset], ...shape.choices.map(([json, label]) => [write(parse(json)), label])]);
    if (!options.has(write(node))) options.set(write(node), node.text);
    return select(name, [...options], write(node), ({ target }) => become(node, parse(target.value)));
  }

  kindChoice(node, kinds, name, change) {
    const options = ["", ...kinds.flatMap((kind) => (kind === "boolean" ? ["true", "false"] : kind))];
    const chosen = node.kind === "boolean" ? node.text : (node.kind ?? "");
    const labelled = options.map((kind) => [kind, words[kind || "unset"]]);
    return select(`${words.kind}: ${name}`, labelled, chosen, ({ target }) => {
      const typed = ["string", "number"].every((kind) => [node.kind, target.value].includes(kind)) && { text: node.text };
      change(() => become(node, { ...blank(target.value), ...typed }))();
    });
  }

  text(node, kind, shape, name, blankIsUnset) {
    const tag = shape.lines || node.text?.includes("\n") ? "textarea" : "input";
    const oninput = ({ target }) => become(node, target.value || !blankIsUnset ? { kind, text: target.value } : {});
    const inputMode = kind === "number" ? "decimal" : "text";
    return element(tag, { ariaLabel: name, value: node.text ?? "", autocomplete: "off", inputMode, oninput });
  }

  list(node, shape, name, emptyIsUnset, change) {
    const items = node.items ?? [];
    const entries = items.map((item, at) => {
      const title = `${words.item} ${at + 1}`;
      const full = `${name}, ${title}`;
      const raise = change(() => items.splice(at - 1, 2, item, items[at - 1])[1]);
      const remove = change(() => {
        items.splice(at, 1);
        if (!items.length && emptyIsUnset) become(node, {});
      });
      const buttons = [at > 0 && button(words.up, full, raise), button(words.remove, full, remove)];
      return this.entry(element("span", {}, title), this.draw(item, shape.item, full, true), ...buttons);
    });
    const add = change(() => {
      become(node, { kind: "array", items: [...items, {}] });
      return node.items.at(-1);
    });
    return [...entries, button(words.addItem, name, add)];
  }

  group(node, shape, name, clear, change) {
    const held = (wanted) => node.pairs.find(([key, , isNew]) => key === wanted && !isNew)?.[1];
    const tag = shape.by && write(held(shape.by) ?? {});
    const form = shape.forms?.find(([tags]) => tags.some((each) => write(parse(each)) === tag));
    const further = form ? this.shapes[form[1]].fields : [];
    const fields = [...shape.fields, ...further.filter((each) => !shape.fields.some((own) => own.name === each.name))];
    const visible = fields.filter((field) => !field.hidden);
    const shown = visible.filter((field) => field.required || held(field.name) || visible.length <= FIELDS_SHOWN);
    const add = (...pair) => node.pairs[node.pairs.push(pair) - 1][1];

    const entries = shown.map((field) => {
      const value = held(field.name) ?? add(field.name, {});
      const view = this.draw(value, field.shape, `${name}, ${field.label}`);
      if (field.name === shape.by) view.firstChild.addEventListener("input", change(() => value));
      return this.field(field, view);
    });
    const others = node.pairs.filter(([key, each, isNew]) => isNew || (each.kind && !fields.some((one) => one.name === key)));
    for (const [at, pair] of others.entries()) {
      const full = `${name}, ${words.entry} ${at + 1}`;
      const oninput = ({ target }) => (pair[0] = target.value);
      const key = element("input", { ariaLabel: `${words.name}: ${full}`, placeholder: words.name, value: pair[0], oninput });
      const remove = change(() => void node.pairs.splice(node.pairs.indexOf(pair), 1));
      entries.push(this.entry(key, this.draw(pair[1], shape.other, full, true), button(words.remove, full, remove)));
      pair[1].view = entries.at(-1);
    }

    // Choosing and adding are apart, since the arrow keys change a closed list's value at each press.
    const offered = visible.filter((field) => !shown.includes(field)).map((field) => [field.name, field.label]);
    const next = offered.length > 0 && select(`${words.field}: ${name}`, offered, offered[0][0]);
    const actions = [
      next,
      next && button(words.addField, name, change(() => add(next.value, {}))),
      shape.open && button(words.addEntry, name, change(() => add("", {}, true))),
      clear && button(words.clear, name, clear),
    ];
    return [...entries, actions.some(Boolean) && element("div", { className: "reach-nested-actions" }, ...actions)];
  }

  field({ label, help, required }, view) {
    const title = element("span", { className: required ? "reach-required" : "" }, label);
    const entry = this.entry(title, view);
    if (help) {
      const id = `nested-help-${++controls}`;
      entry.append(element("div", { className: "reach-help", id }, help));
      view.firstChild?.setAttribute("aria-describedby", id);
    }
    return entry;
  }

  entry(title, view, ...buttons) {
    const actions = buttons.length > 0 && element("div", { className: "reach-nested-actions" }, ...buttons);
    return element("div", { className: "reach-nested-entry" }, title, view, actions);
  }
}

const editors = new WeakMap();

// Puts controls in the place of the box, or with no outline gives the box back.
export function edit(box, outline, label) {
  editors.get(box)?.view.remove();
  box.hidden = Boolean(outline);
  if (!outline) return;
  editors.set(box, new Editor(box, JSON.parse(outline), label));
  box.after(editors.get(box).view);
}

// Those that are folded away are drawn when they are opened.
export function editAll(holder) {
  for (const box of holder.querySelectorAll("textarea[data-outline]:not(details:not([open]) *)")) {
    if (!editors.has(box)) edit(box, box.dataset.outline, box.dataset.label);
  }
}

editAll(document);
addEventListener("toggle", ({ target }) => editAll(target), true);
