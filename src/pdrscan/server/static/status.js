// The save state indicator, the alert banner and the notice line.
import { createElement, getElement } from "./dom.js";
import { SaveState } from "./draft.js";

// In order of precedence: the page shows the first state that any draft has.
const STATE_LABELS = {
  [SaveState.CONFLICT]: "Not saved: conflict",
  [SaveState.RETRYING]: "Not saved: retrying",
  [SaveState.UNSAVED]: "Not saved yet",
  [SaveState.SAVING]: "Saving",
  [SaveState.SAVED]: "Saved",
};

export function showNotice(text) {
  getElement("notice").textContent = text;
}

export class StatusBar {
  errors = { connection: "", action: "", outputs: "" }; // in order of precedence

  constructor(actions) {
    this.actions = actions; // onRetry, onOverwrite and onDiscard, each called with a draft
  }

  renderStatus(drafts, reader, hasOpenShape) {
    const states = [...drafts.map((draft) => draft.state), hasOpenShape ? SaveState.UNSAVED : SaveState.SAVED];
    const state = Object.keys(STATE_LABELS).find((candidate) => states.includes(candidate));
    getElement("save-state").dataset.state = state;
    getElement("save-state").textContent = STATE_LABELS[state];

    const { message, draft, buttons = [] } = this.getAlert(drafts, reader);
    const alertKey = JSON.stringify([message, draft?.id]);
    if (alertKey === this.renderedAlertKey) return; // replacing the buttons would lose focus and clicks
    this.renderedAlertKey = alertKey;
    getElement("alert").hidden = !message;
    getElement("alert").replaceChildren(
      createElement("span", {}, message ?? ""),
      ...buttons.map(([label, action]) => createElement("button", { onclick: () => action(draft) }, label)),
    );
  }

  getAlert(drafts, reader) {
    const { onRetry, onOverwrite, onDiscard } = this.actions;
    const failedDrafts = drafts.filter(({ state }) => [SaveState.CONFLICT, SaveState.RETRYING].includes(state));
    const draft = failedDrafts.find((candidate) => candidate.belongsTo(reader));
    if (draft) {
      const cause = `${draft.imageName} is not saved. ${draft.error.message.replace(/\.$/, "")}.`;
      if (draft.state === SaveState.CONFLICT) {
        return { message: cause, draft, buttons: [["Keep this version", onOverwrite], ["Keep the other version", onDiscard]] };
      }
      const discardButtons = draft.error.status ? [["Discard", onDiscard]] : [];
      return { message: `${cause} Your work is kept in this browser and retried.`, draft, buttons: [["Save again", onRetry], ...discardButtons] };
    }
    // Neither the grader nor the image is named, because the current reader may be blind.
    const otherReaderMessage = failedDrafts.length ? "Work from an earlier sign-in is not saved yet. It is kept in this browser." : "";
    return { message: [Object.values(this.errors).find(Boolean), otherReaderMessage].filter(Boolean).join(" ") };
  }
}
