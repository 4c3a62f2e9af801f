// Describes a page as plain values, and changes the document by the least that makes it match.
//
// Text only ever becomes a text node. Elements outlive a redraw, and with them focus, scrolling and typed text.

/** @typedef {{ tag: string, props: Props, children: Part[], node?: Element }} Tag */
/** @typedef {{ tag?: undefined, text: string, node?: Text }} Words */
/** @typedef {Tag | Words} Part */
/** @typedef {Tag | string | number | null | undefined | false} Leaf */
/** @typedef {Leaf | Children} Child */
/** @typedef {{ [index: number]: Child, length: number, flat: unknown }} Children */
/**
 * Attributes, `on…` listeners, `style` as an object, and `key`, which tells a child from its siblings.
 * @typedef {Record<string, any>} Props
 */

const SVG = "http://www.w3.org/2000/svg";

/**
 * @param {string} selector A tag and its classes, as in `td.number`.
 * @param {Props | null} [props]
 * @param {...Child} children
 * @returns {Tag}
 */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const all = [...classes, props?.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: all || null }, children: parts(children) };
}

/**
 * What is absent leaves an empty text node, so that its siblings keep their places and their elements.
 * @param {Child} child
 * @returns {Part[]}
 */
function parts(child) {
  if (Array.isArray(child)) return child.flatMap(parts);
  if (typeof child === "object" && child !== null) return [/** @type {Tag} */ (child)];
  return [{ text: child === null || child === undefined || child === false ? "" : String(child) }];
}

/** @type {WeakMap<Element, Part[]>} */
const rendered = new WeakMap();

/** @param {Element} root @param {Child} content */
export function render(root, content) {
  const next = parts(content);
  patchChildren(root, rendered.get(root) ?? [], next);
  rendered.set(root, next);
}

/** Names each part by its key, or else by its place among those without one. @param {Part[]} list */
function named(list) {
  let place = 0;
  return list.map((part) => {
    const key = part.tag && part.props.key !== undefined ? `=${part.props.key}` : `#${place++}`;
    return /** @type {const} */ ([`${part.tag}${key}`, part]);
  });
}

/** @param {Element} parent @param {Part[]} before @param {Part[]} after */
function patchChildren(parent, before, after) {
  const unused = new Map(named(before));
  const kept = new Set();
  for (const [name, part] of named(after)) {
    const old = unused.get(name);
    unused.delete(name);
    if (part.tag === undefined) patchText(part, /** @type {Words | undefined} */ (old));
    else patchElement(parent, part, /** @type {Tag | undefined} */ (old));
    kept.add(part.node);
  }
  for (const old of before) if (!kept.has(old.node)) old.node?.remove();

  // Moving an element takes its focus and its selection away, so the others move around it.
  const held = childOf(parent, document.activeElement) ?? childOf(parent, getSelection()?.anchorNode ?? null);
  let next = parent.firstChild;
  for (const part of after) {
    const node = /** @type {ChildNode} */ (part.node);
    if (node === next || node === held) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** The child of `parent` that holds `node`, if one does. @param {Element} parent @param {Node | null} node */
function childOf(parent, node) {
  while (node && node.parentNode !== parent) node = node.parentNode;
  return node;
}

/** @param {Words} part @param {Words | undefined} old */
function patchText(part, old) {
  const node = (part.node = old?.node ?? document.createTextNode(part.text));
  if (node.data === part.text) return;
  // Selected text stands still until it is let go.
  const selection = getSelection();
  if (!selection || selection.isCollapsed || !selection.containsNode(node, true)) node.data = part.text;
}

/** @param {Element} parent @param {Tag} part @param {Tag | undefined} old */
function patchElement(parent, part, old) {
  const isSvg = part.tag === "svg" || parent.namespaceURI === SVG;
  const node = old?.node ?? (isSvg ? document.createElementNS(SVG, part.tag) : document.createElement(part.tag));
  part.node = node;
  // Children come first, because a select takes only a value that one of its options has.
  patchChildren(node, old?.children ?? [], part.children);
  const before = old?.props ?? {};
  for (const name of Object.keys({ ...before, ...part.props })) {
    if (name !== "key" && before[name] !== part.props[name]) setProp(node, name, part.props[name], before[name]);
  }
}

/** @param {any} node @param {string} name @param {any} value @param {any} old */
function setProp(node, name, value, old) {
  if (name.startsWith("on")) {
    node[name] = value ?? null;
  } else if (name === "value") {
    if (node.value !== String(value ?? "") || node.tagName === "OPTION") node.value = value ?? "";
  } else if (name === "style") {
    for (const property of Object.keys({ ...old, ...value })) node.style.setProperty(property, value?.[property] ?? "");
  } else if (value === null || value === undefined || (value === false && !name.startsWith("aria-"))) {
    node.removeAttribute(name);
  } else {
    node.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : String(value));
  }
}

let draw = () => {};
let isDue = false;

/** @param {() => void} drawEverything */
export function drawWith(drawEverything) {
  draw = drawEverything;
  draw();
}

/** Draws again once the present event has been handled, however often it is asked. */
export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    draw();
  });
}
