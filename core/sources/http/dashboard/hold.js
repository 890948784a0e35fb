// The dialog that asks for a hold's reason. It stays open on a refusal, which says what to change.
import { api, messageOf } from "./api.js";
import { find } from "./dom.js";

const dialog = find("hold", HTMLDialogElement);
const form = find("hold-form", HTMLFormElement);
const problem = find("hold-problem", HTMLElement);

find("hold-cancel", HTMLButtonElement).addEventListener("click", () => dialog.close());

/**
 * Settles when the dialog closes, whether the app was held or not.
 * @param {string} id
 */
export function askForHold(id) {
  form.reset();
  problem.textContent = "";
  find("hold-title", HTMLElement).textContent = `Hold ${id}`;
  form.onsubmit = async (event) => {
    event.preventDefault();
    const reason = find("hold-reason", HTMLInputElement).value;
    try {
      await api.hold(id, reason, find("hold-force", HTMLInputElement).checked);
      dialog.close();
    } catch (error) {
      problem.textContent = messageOf(error);
    }
  };
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}

export const closeHoldDialog = () => dialog.close();
