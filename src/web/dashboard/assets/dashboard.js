// What the pages cannot do by themselves: keep their figures live, and the estimate up to date.
//
// All markup comes from the broker, which has escaped it. Nothing here builds any from text.

const PATIENCE_MS = 30_000;
const TYPING_PAUSE_MS = 150;

/**
 * A part of a page. If the login has ended, the whole page is loaded again to ask for it.
 * @param {string} address
 * @param {AbortSignal} signal
 * @returns {Promise<string>}
 */
async function fetchPart(address, signal) {
  const response = await fetch(address, { signal, redirect: "manual" });
  if (response.type === "opaqueredirect" || response.status === 403) {
    location.reload();
  }
  if (!response.ok) {
    throw new Error(`the broker answered ${response.status}`);
  }
  return response.text();
}

/**
 * Keeps fetching a part, one request at a time, and not at all while the page is hidden.
 * @param {HTMLElement} part
 * @param {HTMLElement} outage what is shown while that fails
 */
async function keepLive(part, outage) {
  const { live = "", pause } = part.dataset;
  for (;;) {
    await sleep(Number(pause));
    while (document.hidden) {
      await new Promise((resume) =>
        document.addEventListener("visibilitychange", resume, { once: true }),
      );
    }
    try {
      replace(part, await fetchPart(live, AbortSignal.timeout(PATIENCE_MS)));
      outage.hidden = true;
    } catch {
      outage.hidden = false;
    }
  }
}

/**
 * Keeps the focus on the same link, and the table scrolled as it was.
 * @param {HTMLElement} part
 * @param {string} markup
 */
function replace(part, markup) {
  const focused = [...part.querySelectorAll("a")].findIndex((link) => link.matches(":focus"));
  const scrolled = part.querySelector(".table")?.scrollLeft ?? 0;
  part.innerHTML = markup;
  part.querySelectorAll("a")[focused]?.focus({ preventScroll: true });
  part.querySelector(".table")?.scrollTo(scrolled, 0);
}

/**
 * @param {number} milliseconds
 * @returns {Promise<void>}
 */
function sleep(milliseconds) {
  return new Promise((resume) => setTimeout(resume, milliseconds));
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement} plan
 */
function keepPlanning(form, plan) {
  let latest = new AbortController();

  /** @returns {Promise<void>} */
  async function update() {
    latest.abort();
    const { signal } = (latest = new AbortController());
    await sleep(TYPING_PAUSE_MS);
    const query = new URLSearchParams();
    new FormData(form).forEach((value, name) => query.append(name, String(value)));
    try {
      plan.innerHTML = await fetchPart(`/topics/plan?${query}`, signal);
    } catch {
      if (!signal.aborted) {
        plan.textContent = "The broker does not answer.";
      }
    }
  }

  form.addEventListener("input", update);
  plan.addEventListener("click", ({ target }) => {
    if (target instanceof HTMLButtonElement) {
      const field = form.elements.namedItem(target.dataset.fills ?? "");
      if (field instanceof HTMLInputElement) {
        field.value = target.value;
        field.focus();
        update();
      }
    }
  });
}

/**
 * Has `/` go to the page's filter.
 * @param {KeyboardEvent} event
 */
function focusFilter(event) {
  const filter = document.querySelector("input[type=search]");
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea");
  if (event.key === "/" && !isTyping && filter instanceof HTMLInputElement) {
    event.preventDefault();
    filter.focus();
  }
}

const outage = document.getElementById("outage");
for (const part of document.querySelectorAll("div")) {
  if (part.dataset.live && outage) {
    keepLive(part, outage);
  }
}

const [form, plan] = [document.getElementById("new-topic"), document.getElementById("plan")];
if (form instanceof HTMLFormElement && plan) {
  keepPlanning(form, plan);
}

// A preview must not be applied beside a form that has since come to say something else.
document.getElementById("wish")?.addEventListener("input", () => {
  document.getElementById("preview")?.replaceChildren();
});

// Only the browser knows whether it came through a tunnel or a proxy's TLS.
if (isSecureContext) {
  document.querySelector("[data-unless-private]")?.remove();
}

document.addEventListener("keydown", focusFilter);
