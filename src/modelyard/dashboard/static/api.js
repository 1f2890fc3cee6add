// Calls to the gateway. The admin key travels as a header: with no cookie, another site has nothing to borrow.

const KEY = "modelyard.key";
export const gatewayUrl = new URL("..", location.href).href;

export const storedKey = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export function storeKey(key, isRemembered = false) {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(KEY);
  if (key) (isRemembered ? localStorage : sessionStorage).setItem(KEY, key);
}

/** For a rotated key: it is kept wherever the old one was. */
export const replaceKey = (key) => storeKey(key, localStorage.getItem(KEY) !== null);

/** Takes the token out of a link that signs in, and out of the address bar. */
export function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!location.hash.startsWith("#token=")) return;
  if (/^[\w-]+$/.test(token)) storeKey(token);
  history.replaceState(null, "", "#/overview");
}

export async function send(method, path, body, signal, isOptional = false, moreHeaders = {}) {
  const key = storedKey();
  const headers = { "content-type": "application/json", ...(key && { "x-api-key": key }), ...moreHeaders };
  let response;
  try {
    response = await fetch(gatewayUrl + path, { method, headers, signal, body: JSON.stringify(body) });
  } catch (error) {
    throw signal?.aborted ? error : new Error("The gateway cannot be reached. Is it still running?");
  }
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const message = error?.message ?? `The gateway answered with status ${response.status}.`;
  if (response.status === 401 && path.startsWith("router/") && !isOptional)
    dispatchEvent(new Event("key-needed"));
  throw Object.assign(new Error(message), { status: response.status, code: error?.code });
}

export function get(path, query = {}) {
  const search = new URLSearchParams(
    Object.entries(query).filter(([, value]) => value != null && value !== ""),
  );
  return send("GET", `router/v1/${path}${search.size ? `?${search}` : ""}`).then((it) => it.json());
}

/** For a part of a page that only an admin sees. Anyone else gets null, and is not asked to sign in. */
export const getIfAllowed = (path) =>
  send("GET", `router/v1/${path}`, undefined, undefined, true).then(
    (it) => it.json(),
    (error) => ([401, 403].includes(error.status) ? null : Promise.reject(error)),
  );

export const post = (path, body) => send("POST", `router/v1/${path}`, body).then((it) => it.json());
export const patch = (path, body) => send("PATCH", `router/v1/${path}`, body).then((it) => it.json());
export const remove = (path) => send("DELETE", `router/v1/${path}`);

export async function download(name, response) {
  const href = URL.createObjectURL(await (await response).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** The JSON events of a server-sent stream. */
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) {
      const data = line.startsWith("data:") && line.slice(5).trim();
      if (data && data !== "[DONE]") yield JSON.parse(data);
    }
  }
}
