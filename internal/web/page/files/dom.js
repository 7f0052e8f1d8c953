// Elements are made here and nowhere else. Strings only ever become text nodes
// and attribute values, so no name or log line can be markup.

const drawn = new Set(['svg', 'path']);

// h makes an element: h('button.quiet', {onclick}, 'Move'). The attributes may be
// left out. Children and attributes that are false or missing are skipped.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const element = drawn.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === 'onclick') element.onclick = value;
    else if (shown(value)) element.setAttribute(name, value === true ? '' : value);
  }
  if (classes.length > 0) element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter(shown));
  return element;
}

const shown = (value) => value !== false && value !== undefined && value !== null && value !== '';

// render gives an element these children. It changes only what differs, so the
// focus, a selection and the scroll position outlast an update.
export function render(element, ...children) {
  patch(element, h('div', children));
}

function patch(element, model) {
  const wanted = [...model.childNodes];
  const keys = new Set(wanted.map(keyOf));
  for (const child of [...element.childNodes]) {
    if (keyOf(child) && !keys.has(keyOf(child))) child.remove();
  }
  wanted.forEach((next, i) => {
    const old = element.childNodes[i];
    if (!old || old.nodeName !== next.nodeName || keyOf(old) !== keyOf(next)) {
      if (old && !keyOf(old)) old.replaceWith(next);
      else element.insertBefore(next, old ?? null);
    } else if (old.nodeType === Node.TEXT_NODE) {
      if (old.data !== next.data) old.data = next.data;
    } else {
      copyAttributes(old, next);
      patch(old, next);
    }
  });
  while (element.childNodes.length > wanted.length) element.lastChild.remove();
}

// A data-key says what an element stands for. It is never reused for another thing.
const keyOf = (node) => node.dataset?.key;

function copyAttributes(element, model) {
  for (const name of element.getAttributeNames()) {
    if (!model.hasAttribute(name)) element.removeAttribute(name);
  }
  for (const {name, value} of model.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
  element.onclick = model.onclick;
}

export const byId = (id) => document.getElementById(id);
