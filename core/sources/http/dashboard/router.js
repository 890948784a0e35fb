// Shows the page that the address names, and handles what the user does on it.
import { ApiError, api, messageOf } from "./api.js";
import { appPage } from "./app.js";
import { appsPage } from "./apps.js";
import { find, html, update } from "./dom.js";
import { askForHold } from "./hold.js";
import { overviewPage } from "./overview.js";
import { maySeePolicies, notice } from "./parts.js";
import { policiesPage } from "./policies.js";

/** @import { Caller } from "./api.js" */
/** @import { Page, Visit } from "./parts.js" */

const view = find("view", HTMLElement);
const problem = find("problem", HTMLElement);
const navigation = find("navigation", HTMLElement);

/** @type {{caller: Caller, onRefused: (message: string) => void} | null} */
let session = null;
let loads = 0; // a slow answer must not replace a later one
let visits = 0; // a new visit starts from new nodes; a refresh keeps them
let actionProblem = "";

/** From "#/apps/ID?QUERY". */
function address() {
  const [, section = "", id = "", query = ""] =
    /^#\/([^/?]*)\/?([^?]*)\??(.*)/.exec(location.hash) ?? [];
  return { section, id, query: new URLSearchParams(query) };
}

/**
 * @param {string} section
 * @param {Visit} visit
 * @returns {Promise<Page>}
 */
async function load(section, visit) {
  if (section === "") return overviewPage();
  if (section === "apps") return visit.id ? appPage(visit) : appsPage(visit);
  if (section === "policies") return policiesPage();
  throw new ApiError(404, "There is no such page.");
}

/**
 * @param {Caller} caller
 * @param {string} current
 */
function showNavigation(caller, current) {
  const sections = {
    "": "Overview",
    apps: "Apps",
    ...(maySeePolicies(caller) && { policies: "Policies" }),
  };
  const links = Object.entries(sections).map(([section, text]) =>
    html("a", { href: `#/${section}`, "aria-current": section === current && "page" }, text),
  );
  update(navigation, links);
}

/** @param {string} message */
function showProblem(message) {
  problem.hidden = !message;
  if (problem.textContent !== message) problem.textContent = message;
}

/** @param {Page} page */
function showPage({ title, content }) {
  document.title = `${title} · Damper`;
  update(view, html("div", { "data-key": visits }, ...content));
  showProblem(actionProblem);
}

/**
 * While the server is away, the last state stays on view.
 * @param {unknown} error
 */
function showFailure(error) {
  const status = error instanceof ApiError ? error.status : 0;
  if (status === 401) session?.onRefused(messageOf(error));
  else if (status >= 400 && status < 500 && status !== 429)
    showPage({
      title: "Not available",
      content: [html("h1", {}, "Not available"), notice("bad", messageOf(error))],
    });
  else showProblem(`${messageOf(error)} What is shown may be out of date; trying again.`);
}

export async function refresh() {
  if (!session) return;
  const { section, ...rest } = address();
  const ticket = ++loads;
  showNavigation(session.caller, section);
  try {
    const page = await load(section, { ...rest, caller: session.caller });
    if (ticket === loads) showPage(page);
  } catch (error) {
    if (ticket === loads) showFailure(error);
  }
}

/** @param {typeof session} next null after signing out */
export function setSession(next) {
  session = next;
  loads++;
  actionProblem = "";
  navigation.hidden = view.hidden = !next;
  view.replaceChildren();
  showProblem("");
  document.title = "Damper";
  return refresh();
}

/**
 * Keeps a filter in the address, without a step in the browser's history.
 * @param {string} name
 * @param {string} value
 */
function setQuery(name, value) {
  const { section, query } = address();
  query.delete("after");
  query.set(name, value);
  history.replaceState(null, "", `#/${section}?${query}`);
}

/** @type {Record<string, (value: string) => unknown>} */
const ACTIONS = {
  turn: (trail) => setQuery("after", trail),
  hold: () => askForHold(address().id),
  resume: (owner) => api.resume(address().id, owner),
};

view.addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLButtonElement) || target.hasAttribute("aria-disabled")) return;
  actionProblem = "";
  try {
    await ACTIONS[target.dataset.action ?? ""](target.value);
  } catch (error) {
    actionProblem = messageOf(error);
  }
  await refresh();
});

view.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement || target instanceof HTMLSelectElement)) return;
  setQuery(target.name, target.value);
  void refresh();
});

addEventListener("hashchange", () => {
  visits++;
  actionProblem = "";
  view.replaceChildren();
  view.focus({ preventScroll: true });
  void refresh();
});

addEventListener("keydown", async (event) => {
  const isTyping =
    event.target instanceof HTMLInputElement || document.querySelector("dialog[open]");
  if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey || !session) return;
  event.preventDefault();
  if (!view.querySelector("input[type=search]")) {
    history.pushState(null, "", "#/apps");
    visits++;
    await refresh();
  }
  view.querySelector("input")?.select();
});
