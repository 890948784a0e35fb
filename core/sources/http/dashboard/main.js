// The dashboard's start: signing in and out, and staying live while the tab is on view.
import { ApiError, api, messageOf, token } from "./api.js";
import { find } from "./dom.js";
import { closeHoldDialog } from "./hold.js";
import { keepFresh } from "./live.js";
import { refresh, setSession } from "./router.js";
import { startTheme } from "./theme.js";

const form = find("sign-in", HTMLFormElement);
const field = find("token", HTMLInputElement);
const problem = find("sign-in-problem", HTMLElement);
const connection = find("connection", HTMLElement);
const identity = find("identity", HTMLElement);
const signOutButton = find("sign-out", HTMLButtonElement);

let watching = new AbortController();
let isSignedIn = false;

/** @param {boolean} connected */
function showConnection(connected) {
  connection.hidden = false;
  connection.className = `badge ${connected ? "good" : "warn"}`;
  connection.textContent = connected ? "Live" : "Reconnecting";
}

/** A browser has only six connections to one server, so a hidden tab gives its stream back. */
function watch() {
  watching.abort();
  watching = new AbortController();
  if (isSignedIn && !document.hidden) void keepFresh(watching.signal, refresh, showConnection);
}

function signOut(message = "") {
  token.forget();
  isSignedIn = false;
  watch();
  closeHoldDialog();
  void setSession(null);
  connection.hidden = signOutButton.hidden = true;
  identity.textContent = "";
  problem.textContent = message;
  form.hidden = false;
  field.select();
}

async function signIn() {
  try {
    const caller = await api.whoami();
    if (caller.role === "fact_writer") throw new ApiError(403, "This token may only put facts.");
    isSignedIn = form.hidden = true;
    signOutButton.hidden = false;
    field.value = "";
    identity.textContent =
      caller.user === caller.role ? caller.user : `${caller.user} (${caller.role})`;
    await setSession({ caller, onRefused: signOut });
    watch();
  } catch (error) {
    signOut(messageOf(error));
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const text = field.value.trim();
  if (!/^[ -~]+$/.test(text)) {
    signOut("A token has only printable ASCII characters: copy it again.");
    return;
  }
  token.set(text);
  void signIn();
});
signOutButton.addEventListener("click", () => signOut());
document.addEventListener("visibilitychange", watch);

startTheme();
if (token.get()) void signIn();
else signOut();
