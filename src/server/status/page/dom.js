/** @typedef {Node | string | false | null | undefined} Child */

/**
 * Makes an element. Strings become text nodes, so nothing that a client or an upstream wrote can become markup.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children) if (child) node.append(typeof child === 'string' ? visible(child) : child);
  return node;
}

/**
 * Controls are invisible, and some would reverse the text around them.
 * @param {string} text
 */
function visible(text) {
  return text.replace(/[\t\r\n]+/g, ' ').replace(/[\p{Cc}\p{Bidi_Control}]/gu, '\ufffd');
}

/** @param {string} selector */
export function find(selector) {
  const node = document.querySelector(selector);
  if (!(node instanceof HTMLElement)) throw new Error(`The page has no ${selector}`);
  return node;
}

/**
 * @param {string} tone
 * @param {string} text
 */
export function badge(tone, text) {
  return element('span', `badge tone-${tone}`, text);
}

/**
 * A link to a search or a request. The page keeps both after the `#`, so that its address can be shared.
 * @param {Record<string, string>} place
 * @param {string} className
 * @param {Child[]} children
 */
export function link(place, className, ...children) {
  const href = `#${new URLSearchParams(place).toString()}`;
  return Object.assign(element('a', className, ...children), { href });
}

/**
 * Changes only what differs, so that a refresh keeps the focus and any selected text.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, children) {
  const nodes = [...element('div', '', ...children).childNodes];
  for (const extra of [...parent.childNodes].slice(nodes.length)) extra.remove();
  nodes.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (!(old instanceof HTMLElement && node instanceof HTMLElement && isAlike(old, node))) old.replaceWith(node);
    else update(Object.assign(old, { className: node.className }), [...node.childNodes]);
  });
}

/**
 * @param {HTMLElement} old
 * @param {HTMLElement} node
 */
function isAlike(old, node) {
  const same = (/** @type {string} */ name) => old.getAttribute(name) === node.getAttribute(name);
  return old.tagName === node.tagName && ['href', 'style', 'title'].every(same);
}

/**
 * Updates a list of links. While it is being read, each row keeps its place, and one that has gone is only dimmed.
 * @param {HTMLElement} list
 * @param {HTMLAnchorElement[]} rows
 */
export function updateRows(list, rows) {
  const selection = getSelection();
  const isSelected = selection?.isCollapsed === false && list.contains(selection.anchorNode);
  const isHeld = isSelected || list.matches(':hover, :has(:focus-visible), section:has(.hold :checked) *');
  const current = [...list.querySelectorAll('a')];
  if (!isHeld || current.length === 0) return update(list, rows);
  for (const old of current) {
    const row = rows.find(({ href }) => href === old.href);
    if (row) update(Object.assign(old, { className: row.className }), [...row.childNodes]);
    else old.classList.add('gone');
  }
}
