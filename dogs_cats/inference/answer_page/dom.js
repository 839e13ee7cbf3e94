// Text only ever enters a page as text nodes, never as HTML.

export const byId = (id) => document.getElementById(id);
export const count = (number) => number.toLocaleString("en");

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}
