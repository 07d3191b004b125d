// HTTP client.
const REQUEST_TIMEOUT_MS = 15_000;
const PREVIEW_CACHE_SIZE = 24;
const previewCache = new Map();

// `status` is undefined if no response arrived.
export class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function sendRequest(path, options, bodyType = "json") {
  const throwConnectionError = () => {
    throw new RequestError("The server does not respond");
  };
  const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  const response = await fetch(`api/${path}`, { signal, ...options }).catch(throwConnectionError);
  if (response.ok) return response[bodyType]().catch(throwConnectionError);
  const { detail } = await response.json().catch(() => ({}));
  throw new RequestError(typeof detail === "string" ? detail : `The server returned status ${response.status}`, response.status);
}

export const fetchWorklist = (reader, since) => sendRequest(`worklist?${new URLSearchParams({ ...reader, since })}`);
export const fetchCase = (key, reader) => sendRequest(`images/${key}?${new URLSearchParams(reader)}`);
export const fetchAgreement = () => sendRequest("agreement");
export const deleteUpload = (key) => sendRequest(`uploads/${key}`, { method: "DELETE" });

export function postReading(submission) {
  return sendRequest("readings", { method: "POST", body: JSON.stringify(submission), headers: { "Content-Type": "application/json" } });
}

export function postUpload(file) {
  const body = new FormData();
  body.append("file", file);
  return sendRequest("uploads", { method: "POST", body, signal: null }); // no timeout: a file can have 200 MB
}

export async function fetchImage(sha256, view, isFullSize) {
  return createImageBitmap(await sendRequest(`pixels/${sha256}?view=${view}&full_size=${isFullSize}`, {}, "blob"));
}

// Least-recently-used cache of promises; a rejected promise is evicted.
export function getPreview(sha256, view) {
  const cacheKey = `${sha256} ${view}`;
  const preview = previewCache.get(cacheKey) ?? fetchImage(sha256, view, false);
  preview.catch(() => previewCache.delete(cacheKey));
  previewCache.delete(cacheKey);
  previewCache.set(cacheKey, preview);
  if (previewCache.size > PREVIEW_CACHE_SIZE) previewCache.delete(previewCache.keys().next().value);
  return preview;
}
