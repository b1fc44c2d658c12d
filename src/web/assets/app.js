// @ts-check
/// <reference lib="dom" />
// Live updates, the theme switch and keys. Every page and form also works without this script.
"use strict";

const EVENTS = ["resync", "stack", "run", "drift", "progress"];
/** Between fetches that no event asks for, in milliseconds. They keep clocks and ages true. */
const IDLE_PACE = 15000;
const BUSY_PACE = 2000;
const LEAST_GAP = 500;
/** A daemon that takes longer to answer counts as away. */
const PROBE_TIME = 3000;
/** Where the daemon's paths begin, which may be under a prefix. */
const BASE = new URL("..", /** @type {HTMLScriptElement} */ (document.currentScript).src);

/**
 * Makes `old` like `fresh` in place, so that focus, typed text and what is unfolded stay.
 * @param {Element} old
 * @param {Element} fresh
 */
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  const names = new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()]);
  names.delete("open");
  for (const name of names) {
    const value = fresh.getAttribute(name);
    if (value === null) old.removeAttribute(name);
    else if (value !== old.getAttribute(name)) old.setAttribute(name, value);
  }
  const wanted = new Set([...fresh.children].map(identity));
  for (const child of [...old.children]) {
    if (!wanted.has(identity(child))) child.remove();
  }
  const unused = Map.groupBy([...old.childNodes], identity);
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const kept = unused.get(identity(child))?.shift();
    if (kept instanceof Element && child instanceof Element) morph(kept, child);
    else if (kept && kept.nodeValue !== child.nodeValue) kept.nodeValue = child.nodeValue;
    if (kept && kept === next) next = kept.nextSibling;
    else old.insertBefore(kept ?? child, next);
  }
  for (const left of [...unused.values()].flat()) left.remove();
}

/**
 * A form is known by where it goes, so that a button under the keyboard never changes its meaning.
 * @param {Node} node
 * @returns {string}
 */
function identity(node) {
  if (!(node instanceof Element)) return node.nodeName;
  return [node.nodeName, node.getAttribute("id"), node.getAttribute("action")].join(" ");
}

class LivePage {
  /** @type {EventSource | undefined} */
  stream;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  timer;
  isFetching = false;
  isStale = false;
  notBefore = 0;

  /** @param {HTMLElement} main */
  constructor(main) {
    this.main = main;
  }

  // A browser keeps only six connections to one server, so a tab that is hidden gives up its own.
  follow() {
    this.stream?.close();
    clearTimeout(this.timer);
    if (document.hidden) return;
    this.stream = new EventSource(new URL("events", BASE));
    for (const name of EVENTS) {
      this.stream.addEventListener(name, (event) => this.hear(JSON.parse(event.data).stack));
    }
    this.stream.addEventListener("error", () => this.hear());
  }

  // A daemon that hangs closes no connection, so only a question that goes unanswered tells.
  async probe() {
    if (document.hidden) return;
    const asking = fetch(new URL("healthz", BASE), { cache: "no-store", signal: AbortSignal.timeout(PROBE_TIME) });
    if (await asking.then((answer) => answer.status < 500, () => false)) return;
    showConnection(false);
    this.hear();
  }

  /** @param {string} [stack] */
  hear(stack) {
    const own = this.main.dataset.live;
    if (stack && own && stack !== own) return;
    this.isStale = true;
    if (!this.isFetching) this.fetchIn(this.notBefore - performance.now());
  }

  /** @param {number} wait */
  fetchIn(wait) {
    clearTimeout(this.timer);
    if (!document.hidden) this.timer = setTimeout(() => this.refresh(), wait);
  }

  async refresh() {
    const began = performance.now();
    [this.isFetching, this.isStale] = [true, false];
    const late = setTimeout(() => showConnection(false), 2 * PROBE_TIME);
    const isCurrent = await this.fetchPage().catch(() => false);
    clearTimeout(late);
    this.isFetching = false;
    // A page that is slow to make is asked for less often.
    const gap = Math.min(Math.max(LEAST_GAP, 3 * (performance.now() - began)), IDLE_PACE);
    this.notBefore = performance.now() + gap;
    if (isCurrent && this.stream?.readyState === EventSource.CLOSED) {
      this.notBefore += BUSY_PACE;
      this.follow();
    }
    showConnection(isCurrent);
    const pace = isCurrent && !("busy" in this.main.dataset) ? IDLE_PACE : BUSY_PACE;
    this.fetchIn(this.isStale ? gap : Math.max(gap, pace));
  }

  /** @returns {Promise<boolean>} */
  async fetchPage() {
    const address = location.href;
    const answer = await fetch(address, { signal: AbortSignal.timeout(2 * IDLE_PACE) });
    const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
    // The session has ended, or what the page showed is gone. A proxy's own page proves neither.
    const isOurs = fresh.querySelector("header.top .brand");
    if (isOurs && (answer.redirected || answer.status === 404)) location.reload();
    const main = fresh.querySelector("main[data-live]");
    if (!main) return false;
    if (address !== location.href) return true;
    // Another tab has signed in anew, so the name and the forms here are not that session's.
    if (sessionOf(fresh) !== sessionOf(document)) location.reload();
    const focused = document.activeElement;
    morph(this.main, main);
    // Moving an element takes the focus from it.
    if (focused instanceof HTMLElement && focused !== document.activeElement) {
      focused.focus({ preventScroll: true });
    }
    document.title = fresh.title;
    return true;
  }

  /** @param {HTMLFormElement} form */
  search(form) {
    const fields = [...new FormData(form)].filter(([, value]) => value !== "");
    const query = new URLSearchParams(fields.map(([name, value]) => [name, String(value)]));
    history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
    this.notBefore = performance.now() + 150;
    this.hear();
  }
}

/** @param {Document} page */
function sessionOf(page) {
  return page.querySelector("header [name=csrf]")?.getAttribute("value");
}

/** @param {boolean} isCurrent */
function showConnection(isCurrent) {
  const label = document.getElementById("connection");
  const tone = isCurrent ? "good" : "bad";
  if (!label || label.className === tone) return;
  label.className = tone;
  label.textContent = isCurrent ? "Live" : "Out of date: retrying";
}

function offerTheme() {
  const button = document.getElementById("theme");
  button?.removeAttribute("hidden");
  button?.addEventListener("click", () => {
    const root = document.documentElement;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    root.dataset.theme = theme === system ? "" : theme;
    localStorage.setItem("theme", root.dataset.theme);
  });
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const focused = document.activeElement;
  if (event.key === "Escape") {
    // A browser would empty the search, and leave its result standing.
    event.preventDefault();
    const menu = document.querySelector("details.menu[open]");
    menu?.removeAttribute("open");
    if (menu) menu.querySelector("summary")?.focus();
    else if (focused instanceof HTMLElement) focused.blur();
  }
  if (focused?.matches("input, select")) return;
  const rows = [...document.querySelectorAll("[data-row]")];
  const lies = (/** @type {number} */ side) => (/** @type {Element} */ row) =>
    Boolean((focused ?? document.body).compareDocumentPosition(row) & side);
  const targets = {
    "/": document.querySelector("[type=search]"),
    j: rows.find(lies(Node.DOCUMENT_POSITION_FOLLOWING)),
    k: rows.findLast(lies(Node.DOCUMENT_POSITION_PRECEDING)),
  };
  const target = new Map(Object.entries(targets)).get(event.key);
  if (target instanceof HTMLElement) {
    event.preventDefault();
    target.focus();
  }
}

/** @param {MouseEvent} event */
function closeOtherMenus({ target }) {
  for (const menu of document.querySelectorAll("details.menu[open]")) {
    if (target instanceof Node && !menu.contains(target)) menu.removeAttribute("open");
  }
}

/**
 * A filter's link may be older than what has been typed since.
 * @param {MouseEvent} event
 */
function keepSearch({ target }) {
  const link = target instanceof Element && target.closest("nav.chips a");
  const form = document.querySelector("form[role=search]");
  if (!(link instanceof HTMLAnchorElement && form instanceof HTMLFormElement)) return;
  const query = new URLSearchParams(link.search);
  for (const [name, value] of new FormData(form)) {
    if (name === "status") continue;
    if (value === "") query.delete(name);
    else query.set(name, String(value));
  }
  link.search = String(query);
}

let lastSubmit = -Infinity;

/** @param {SubmitEvent} event */
function ignoreDoubleClick(event) {
  if (!(event.target instanceof HTMLFormElement) || event.target.method !== "post") return;
  if (event.timeStamp - lastSubmit < PROBE_TIME) event.preventDefault();
  else lastSubmit = event.timeStamp;
}

document.addEventListener("DOMContentLoaded", () => {
  offerTheme();
  document.addEventListener("keydown", onKey);
  document.addEventListener("click", closeOtherMenus);
  document.addEventListener("click", keepSearch);
  document.addEventListener("submit", ignoreDoubleClick);
  const main = document.querySelector("main[data-live]");
  if (!(main instanceof HTMLElement)) return;
  // The receipt of an action is not to come back with a reload.
  if (document.getElementById("receipt")) history.replaceState(null, "", location.pathname);
  const page = new LivePage(main);
  page.follow();
  setInterval(() => page.probe(), PROBE_TIME);
  document.addEventListener("visibilitychange", () => page.follow());
  main.addEventListener("input", ({ target }) => {
    const form = target instanceof Element && target.closest("form[role=search]");
    if (form instanceof HTMLFormElement) page.search(form);
  });
});

// Before the first paint, so that a page does not flash in the other theme.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
