// Keeps the page up to date: asks for it again, and changes in place only what differs, so that the focus,
// the selection and what was typed stay. The server writes all markup, and the pages work without this.

const REST = 1000;
const HIDDEN_REST = 5000;
// A page that was slow to come is asked for less often.
const REST_FACTOR = 10;
// How long a button that approves is dead after it has appeared or moved.
const SETTLING = 800;

const pulse = /** @type {HTMLElement} */ (document.getElementById("pulse"));
/** @type {WeakMap<Element, number>} */
const deadUntil = new WeakMap();
let lastText = "";
/** @type {(value?: unknown) => void} */
let wake = () => {};

/** @param {Node} node */
const keyOf = (node) =>
  node instanceof Element ? `${node.nodeName} ${node.getAttribute("data-key") ?? node.getAttribute("class")}` : node.nodeName;
const grantingButtons = () => [...document.querySelectorAll("button[data-grants]")];
/** @param {Element} button */
const placeOf = (button) => Math.round(button.getBoundingClientRect().top);

/**
 * @param {Node | null} old
 * @param {Node | null} fresh
 */
function morph(old, fresh) {
  if (!old || !fresh || old === pulse) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open" && name !== "aria-disabled") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const child of [...old.childNodes].reverse()) {
    const key = keyOf(child);
    if (!spare.has(key)) spare.set(key, []);
    spare.get(key)?.push(child);
  }
  const pairs = [...fresh.childNodes].map((child) => ({ kept: spare.get(keyOf(child))?.pop(), child }));
  for (const unused of spare.values()) unused.forEach((child) => child.remove());
  let place = old.firstChild;
  for (const { kept, child } of pairs) {
    if (kept) morph(kept, child);
    if (kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? child, place);
  }
}

// An agent chooses when its questions come and go, so it could slide one under a click meant for another.
/** @param {Element} button */
function settle(button) {
  clearTimeout(deadUntil.get(button));
  button.setAttribute("aria-disabled", "true");
  deadUntil.set(button, setTimeout(() => button.removeAttribute("aria-disabled"), SETTLING));
}

/** @param {string} text */
function show(text) {
  const fresh = new DOMParser().parseFromString(text, "text/html");
  // A refusal of this browser has no place in the page.
  if (!fresh.getElementById("pulse")) throw new Error("the console has refused");
  const places = new Map(grantingButtons().map((button) => [button, placeOf(button)]));
  document.title = fresh.title;
  for (const part of [".side", "main"]) morph(document.querySelector(part), fresh.querySelector(part));
  grantingButtons().filter((button) => places.get(button) !== placeOf(button)).forEach(settle);
}

/**
 * @param {string} words
 * @param {string} tone
 */
function report(words, tone) {
  if (pulse.textContent !== words) pulse.textContent = words;
  pulse.className = `pulse ${tone}`;
}

async function refresh() {
  try {
    const text = await (await fetch(location.href, { signal: AbortSignal.timeout(30_000) })).text();
    if (text !== lastText) show(text);
    lastText = text;
    report("Live", "good");
  } catch {
    report("Disconnected", "bad");
  }
}

document.addEventListener("submit", (event) => {
  if (event.submitter?.getAttribute("aria-disabled")) event.preventDefault();
});
document.addEventListener("visibilitychange", () => document.hidden || wake());
// The second click of a double click must not land on a question that the first has brought up.
grantingButtons().forEach(settle);

report("Live", "good");
for (let took = 0; ; ) {
  await new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, Math.max(document.hidden ? HIDDEN_REST : REST, took * REST_FACTOR));
  });
  const began = performance.now();
  await refresh();
  took = Math.min(performance.now() - began, 3000);
}
