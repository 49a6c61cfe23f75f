// What the pages cannot do by themselves: keep the plots live, and the estimate up to date.
//
// All markup comes from the broker, which has escaped it. Nothing here builds any from text.

const POLL_MS = 2000;
const FIRST_POLL_MS = 1000;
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
 * Polls, one request at a time, and not at all while the page is hidden.
 * @param {HTMLElement} live
 * @param {HTMLElement} status
 */
async function keepLive(live, status) {
  for (let pause = FIRST_POLL_MS; ; pause = POLL_MS) {
    await new Promise((resume) => setTimeout(resume, pause));
    while (document.hidden) {
      await new Promise((resume) =>
        document.addEventListener("visibilitychange", resume, { once: true }),
      );
    }
    try {
      const part = await fetchPart("/live", AbortSignal.timeout(5 * POLL_MS));
      const scrolled = live.querySelector(".table")?.scrollLeft ?? 0;
      live.innerHTML = part;
      live.querySelector(".table")?.scrollTo(scrolled, 0);
      status.textContent = "";
    } catch {
      status.textContent = "The broker does not answer. These figures are old.";
    }
  }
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
    await new Promise((resume) => setTimeout(resume, TYPING_PAUSE_MS));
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

const [live, status] = [document.getElementById("live"), document.getElementById("live-status")];
if (live && status) {
  keepLive(live, status);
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
