// Saves drafts. A draft that the server does not have stays in localStorage and is retried until it does.
import * as api from "./api.js";
import { Draft, SaveState } from "./draft.js";

const AUTOSAVE_DELAY_MS = 2000;
const RETRY_DELAY_MS = 1000;
const STORAGE_PREFIX = "draft:";
const HTTP_CONFLICT = 409;

export class SaveQueue {
  pendingDrafts = new Map(); // by id
  timers = new Map();
  requests = new Map();

  constructor({ onStateChange, onSaved }) {
    Object.assign(this, { onStateChange, onSaved });
  }

  findDraft(reader, sha256) {
    return [...this.pendingDrafts.values()].find((draft) => draft.belongsTo(reader) && draft.target.sha256 === sha256);
  }

  // Resumes the drafts of earlier page loads. Those of other runs served at this origin stay in storage.
  restoreDrafts(isInRun) {
    for (const [storageKey, json] of Object.entries(localStorage)) {
      if (!storageKey.startsWith(STORAGE_PREFIX)) continue;
      const draft = new Draft(JSON.parse(json));
      if (this.pendingDrafts.has(draft.id) || !isInRun(draft.target.sha256)) continue;
      draft.savedContent = null;
      this.setState(draft, SaveState.UNSAVED);
      this.saveDraft(draft);
    }
  }

  // To be called after each edit.
  markEdited(draft) {
    const isIdle = [SaveState.SAVED, SaveState.UNSAVED].includes(draft.state);
    const idleState = draft.isModified ? SaveState.UNSAVED : SaveState.SAVED;
    this.setState(draft, isIdle ? idleState : draft.state);
  }

  // Resolves when the draft has been sent once; draft.state has the outcome.
  async saveDraft(draft) {
    while (this.requests.has(draft.id)) await this.requests.get(draft.id);
    if (![SaveState.UNSAVED, SaveState.RETRYING].includes(draft.state)) return;
    const request = this.sendDraft(draft).finally(() => this.requests.delete(draft.id));
    this.requests.set(draft.id, request);
    await request;
  }

  async sendDraft(draft) {
    const sentContent = draft.content;
    draft.savedContent = null; // unknown until the response arrives
    if (draft.state === SaveState.UNSAVED) this.setState(draft, SaveState.SAVING);
    try {
      const response = await api.postReading({ ...draft.target, ...sentContent, replaces: draft.replaces });
      Object.assign(draft, { replaces: response.id, savedContent: sentContent, error: null });
    } catch (error) {
      draft.error = error;
      if (draft.isDiscarded) return;
      return this.setState(draft, error.status === HTTP_CONFLICT ? SaveState.CONFLICT : SaveState.RETRYING);
    }
    this.setState(draft, draft.isModified && !draft.isDiscarded ? SaveState.UNSAVED : SaveState.SAVED);
    this.onSaved(draft);
  }

  // Resolves a conflict in favour of the draft.
  async overwriteReading(draft) {
    const { key, grader, mode } = draft.target;
    draft.replaces = (await api.fetchCase(key, { grader, mode })).own_reading?.id ?? null;
    if (draft.isDiscarded) return;
    this.setState(draft, SaveState.UNSAVED);
    await this.saveDraft(draft);
  }

  discardDraft(draft) {
    draft.isDiscarded = true;
    this.setState(draft, SaveState.SAVED);
  }

  setState(draft, state) {
    draft.state = state;
    clearTimeout(this.timers.get(draft.id));
    this.timers.delete(draft.id);
    const delay = { [SaveState.UNSAVED]: AUTOSAVE_DELAY_MS, [SaveState.RETRYING]: RETRY_DELAY_MS }[state];
    if (delay) this.timers.set(draft.id, setTimeout(() => this.saveDraft(draft), delay));
    if (state === SaveState.SAVED) {
      this.pendingDrafts.delete(draft.id);
      localStorage.removeItem(STORAGE_PREFIX + draft.id);
    } else {
      this.pendingDrafts.set(draft.id, draft);
      localStorage.setItem(STORAGE_PREFIX + draft.id, JSON.stringify(draft));
    }
    this.onStateChange();
  }
}
