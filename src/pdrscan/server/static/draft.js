// One grader's reading of one image, as it is being edited.

// The save state of a draft. Only SaveQueue changes it.
export const SaveState = Object.freeze({
  SAVED: "saved", // the server has this content
  UNSAVED: "unsaved", // edited; an autosave is scheduled
  SAVING: "saving", // a request is in flight
  RETRYING: "retrying", // the last request failed; another is scheduled
  CONFLICT: "conflict", // another tab saved in the meantime; the grader must choose a version
});

// Saving this content withdraws the reading. `masks` has only the lesions that the grader drew or accepted.
export const EMPTY_CONTENT = Object.freeze({ category: "", grade: null, comment: "", masks: {} });

export class Draft {
  state = SaveState.SAVED;
  isDiscarded = false; // to be checked after each await, since the grader can discard a draft at any time
  error = null;
  undoStack = [];

  // `target` is { grader, mode, key, sha256 }; `replaces` is the id of the reading that `content` is based on.
  constructor({ id = `${Date.now()}-${Math.random()}`, target, imageName, replaces, content }) {
    Object.assign(this, { id, target, imageName, replaces, content, savedContent: content });
  }

  toJSON() {
    const { id, target, imageName, replaces, content } = this;
    return { id, target, imageName, replaces, content };
  }

  get isModified() {
    return JSON.stringify(this.content) !== JSON.stringify(this.savedContent);
  }

  get isEmpty() {
    const { category, grade, comment, masks } = this.content;
    return !category && grade === null && !comment && !Object.keys(masks).length;
  }

  belongsTo(reader) {
    return this.target.grader.toLowerCase() === reader?.grader.toLowerCase() && this.target.mode === reader.mode;
  }

  applyChanges(changes, { isUndoable = true } = {}) {
    const previousValues = Object.fromEntries(Object.keys(changes).map((field) => [field, this.content[field]]));
    if (isUndoable) this.undoStack.push(previousValues);
    this.content = { ...this.content, ...changes };
  }

  undoChanges() {
    this.content = { ...this.content, ...this.undoStack.pop() };
  }
}
