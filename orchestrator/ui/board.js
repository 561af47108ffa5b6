// Keeps the page as the server draws it. What the reader has chosen is in the address, after the "#".

const PAUSE = 2000;
const SLOW_TABS = ["diff", "schema"]; // They run git.
const SLOW_PAUSE = 6000;

const choices = () => new URLSearchParams(location.hash.slice(1));
const parse = (html) => new DOMParser().parseFromString(html, "text/html").body;

function choose(changes) {
  const chosen = choices();
  for (const [name, value] of new URLSearchParams(changes)) {
    if (value) chosen.set(name, value);
    else chosen.delete(name);
  }
  location.replace(`#${chosen}`);
}

// Changes only what differs, so that focus, selection, scrolling and opened details stay.
function morph(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (node.nodeType !== Node.ELEMENT_NODE || node.nodeName !== wanted.nodeName || node.id !== wanted.id) {
    node.replaceWith(wanted);
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  morphChildren(node, wanted);
}

function morphChildren(parent, wanted) {
  const named = new Map([...parent.children].filter((each) => each.id).map((each) => [each.id, each]));
  const children = [...wanted.childNodes];
  children.forEach((child, index) => {
    const present = parent.childNodes[index] ?? null;
    const same = child.id ? named.get(child.id) : present?.id ? null : present;
    named.delete(child.id);
    if (same?.parentNode === parent) {
      // Moving it up would cost it the focus, so what is before it goes.
      while (parent.childNodes[index] !== same) parent.childNodes[index].remove();
      morph(same, child);
    } else {
      parent.insertBefore(child, present);
    }
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

// Returns a function that draws the element again, now and from then on. A hidden tab asks for nothing.
function live(name, isWanted, pause) {
  const element = document.getElementById(name);
  let timer;
  let request;
  return async function refresh() {
    clearTimeout(timer);
    request?.abort();
    request = new AbortController();
    const { signal } = request;
    element.hidden = !isWanted();
    if (element.hidden) element.replaceChildren();
    if (element.hidden || document.hidden) return;
    try {
      const response = await fetch(`${name}?${choices()}`, { signal });
      if (response.status === 403 || response.status >= 500) throw new Error(response.statusText);
      morphChildren(element, parse(await response.text()));
      element.classList.remove("stale");
    } catch {
      if (signal.aborted) return;
      element.classList.add("stale");
    }
    timer = setTimeout(refresh, pause());
  };
}

const refreshList = live("list", () => true, () => PAUSE);
const refreshPanel = live(
  "panel",
  () => choices().has("open"),
  () => (SLOW_TABS.includes(choices().get("tab")) ? SLOW_PAUSE : PAUSE),
);
const refreshAll = () => Promise.all([refreshList(), refreshPanel()]);

async function act(button) {
  const { post, ask } = button.dataset;
  if (ask && !confirm(ask)) return;
  button.disabled = true;
  const response = await fetch(post, { method: "POST" }).catch(() => null);
  if (response && !response.ok) alert(parse(await response.text()).querySelector("p")?.textContent ?? response.statusText);
  refreshAll();
}

const find = document.getElementById("find");
find.value = choices().get("find") ?? "";
find.addEventListener("input", () => choose({ find: find.value }));
document.addEventListener("click", ({ target }) => {
  const control = target.closest("a, [data-post], [data-choose]");
  if (control?.dataset.post) act(control);
  else if (control?.dataset.choose) choose(control.dataset.choose);
});
document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape") choose({ open: "" });
});
document.addEventListener("visibilitychange", refreshAll);
window.addEventListener("hashchange", refreshAll);
refreshAll();
