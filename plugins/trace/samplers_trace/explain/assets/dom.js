// Builds elements. A string always becomes a text node, never markup.

function html(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// An attribute or a child that is null or false is left out.
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (!isGiven(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (isGiven(child)) element.append(child);
  return element;
}

function refill(element, ...children) {
  element.replaceChildren();
  filled(element, {}, children);
}

function isGiven(value) {
  return value !== null && value !== undefined && value !== false;
}

function note(...children) {
  return html("p", { class: "note" }, ...children);
}

function legendKey(kind, label) {
  return html("span", { class: "key" }, html("i", { class: kind }), label);
}
