// The page's routes on the gateway, whose messages are described in routes/page/.
export const UNREACHABLE = "The server cannot be reached. Check that it is running.";
const LOST = "The connection to the server was lost.";
const FULL = "The server is full. Try again in a moment.";

const DESCRIBE_TIMEOUT_MS = 8000;
const UPLOAD_PART = 1 << 16; // bytes
const PARTS_IN_FLIGHT = 16;

export class NeedsToken extends Error {}

// The server found fault with what the call asked for.
export class Refused extends Error {}

export class Full extends Error {}

export const asSentence = (text) => text.replace(/^./, (c) => c.toUpperCase()).replace(/\.?$/, ".");

export async function describeServer(token) {
  const response = await fetch("api/model", {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(DESCRIBE_TIMEOUT_MS),
  }).catch(() => null);
  if (response?.status === 401) throw new NeedsToken();
  const body = await response?.json().catch(() => null);
  if (response?.ok && body) return body;
  throw new Error(body?.detail ? asSentence(body.detail) : UNREACHABLE);
}

// One call's socket. What is sent before the server is ready waits, in order.
export class LiveSocket {
  #socket;
  #outbox = []; // null once the server is ready
  #parts = []; // of the uploads, still to send

  // `onEvent` gets each of the server's events, and its speech as `{ type: "audio", pcm }`.
  constructor({ query, setup, uploads, onEvent, onFailure }) {
    const url = new URL("api/live", location.href.replace(/^http/, "ws"));
    url.search = new URLSearchParams(query);
    for (const file of uploads) {
      for (let start = 0; start < file.size; start += UPLOAD_PART) {
        this.#parts.push(file.slice(start, start + UPLOAD_PART));
      }
    }
    this.#socket = Object.assign(new WebSocket(url), { binaryType: "arraybuffer" });
    this.#socket.onclose = () => onFailure(new Error(UNREACHABLE));
    this.#socket.onopen = () => {
      this.#socket.onclose = () => onFailure(new Error(LOST));
      this.#socket.send(JSON.stringify(setup));
      this.#upload(PARTS_IN_FLIGHT);
    };
    this.#socket.onmessage = ({ data }) => {
      const isJson = typeof data === "string";
      const event = isJson ? JSON.parse(data) : { type: "audio", pcm: new Int16Array(data) };
      if (event.type === "error") return onFailure(errorOf(event));
      if (event.type === "uploaded") this.#upload(1);
      if (event.type === "ready") this.#flush();
      if (event.type === "done") this.close();
      onEvent(event);
    };
  }

  send(message) {
    if (this.#outbox) this.#outbox.push(message);
    else if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(message);
  }

  close() {
    this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
  }

  #upload(count) {
    for (const part of this.#parts.splice(0, count)) this.#socket.send(part);
  }

  #flush() {
    const waiting = this.#outbox;
    this.#outbox = null;
    for (const message of waiting) this.send(message);
  }
}

// A recording's upload, and the events of its transcription. `fetch` tells no upload's progress.
export class Transcription {
  #request = new XMLHttpRequest();
  #read = 0; // characters of the response

  constructor({ model, token, file, onEvent, onFailure }) {
    const request = this.#request;
    const form = new FormData();
    let uploaded = 0;
    form.append("file", file);
    request.open("POST", `api/recording?${new URLSearchParams({ model })}`);
    if (token) request.setRequestHeader("Authorization", `Bearer ${token}`);
    request.upload.onprogress = ({ loaded, total }) => {
      const before = uploaded;
      uploaded = (file.size * loaded) / total;
      onEvent({ type: "uploaded", bytes: uploaded - before });
    };
    request.onprogress = () => {
      for (const event of request.status === 200 ? this.#newEvents() : []) {
        if (event.type === "error") return onFailure(errorOf(event));
        if (event.type === "done") request.onloadend = null;
        onEvent(event);
      }
    };
    request.onload = () => request.onprogress();
    request.onloadend = () => onFailure(this.#failure());
    request.send(form);
  }

  close() {
    const request = this.#request;
    request.upload.onprogress = request.onprogress = request.onload = request.onloadend = null;
    request.abort();
  }

  #newEvents() {
    const lines = this.#request.responseText.slice(this.#read).split("\n").slice(0, -1);
    this.#read += lines.reduce((sum, line) => sum + line.length + 1, 0);
    return lines.map((line) => JSON.parse(line));
  }

  #failure() {
    const { status, statusText, responseText } = this.#request;
    if (status < 400) return new Error(this.#read ? LOST : UNREACHABLE);
    try {
      return new Error(asSentence(JSON.parse(responseText).detail));
    } catch {
      return new Error(`The server answered ${status} ${statusText}.`); // as a proxy would
    }
  }
}

function errorOf({ kind, message }) {
  if (kind === "Busy") return new Full(FULL);
  return new (["InvalidInput", "TooLarge"].includes(kind) ? Refused : Error)(asSentence(message));
}
