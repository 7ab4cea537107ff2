// The page's calls to the gateway. Each reports to a `view`, and ends early if `signal` aborts.
import { fromPcm16, toPcm16 } from "./audio.js";

const FULL = "The server is full. Try again in a moment.";
const LOST = "The connection to the server was lost.";

export class NeedsToken extends Error {}

async function request(path, token, options = {}) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error(LOST);
  });
  if (response.ok) return response;
  if (response.status === 401) throw new NeedsToken("That token is wrong.");
  if (response.status === 429) throw new Error(FULL);
  const body = await response.json().catch(() => ({}));
  throw new Error(body.detail ?? body.error?.message ?? LOST);
}

export const describeModel = async (token) => (await request("api/model", token)).json();

export function converse(source, query, view, signal) {
  const url = new URL("api/live", location.href.replace(/^http/, "ws"));
  url.search = new URLSearchParams({ ...query, rate: source.rate });
  const socket = Object.assign(new WebSocket(url), { binaryType: "arraybuffer" });
  const sentAt = [];

  function send(samples) {
    socket.send(toPcm16(samples));
    sentAt.push(performance.now());
    view.sent(samples, source.rate);
  }
  function finish() {
    source.stop();
    if (socket.readyState === WebSocket.OPEN && sentAt.length && view.waitsForEnd) socket.send("end");
    else end();
  }
  let end, fail;
  const ended = new Promise((...settle) => ([end, fail] = settle));
  const handlers = {
    ready: () => source.start(send, () => (source.stop(), socket.send("end"))),
    frame({ index, text }) {
      view.text(text);
      const spoken = index === null ? undefined : sentAt[index + view.answerLag];
      if (spoken) view.latency(performance.now() - spoken);
    },
    done: end,
    error({ kind, message }) {
      fail(new Error({ Busy: FULL, Unavailable: `${LOST} (${message})` }[kind] ?? message));
    },
  };
  socket.onmessage = ({ data }) => {
    if (data instanceof ArrayBuffer) return view.received(fromPcm16(data));
    const event = JSON.parse(data);
    handlers[event.type](event);
  };
  socket.onclose = () => fail(new Error(LOST));
  signal.addEventListener("abort", finish);
  if (signal.aborted) end();
  return ended.finally(() => {
    source.stop();
    socket.onmessage = null;
    socket.close();
  });
}

export async function speak(input, voice, token, view, signal) {
  const asked = performance.now();
  const body = JSON.stringify({ input, voice, response_format: "pcm" });
  try {
    const response = await request("v1/audio/speech", token, { method: "POST", body, signal });
    view.latency(performance.now() - asked);
    const reader = response.body.getReader();
    const read = () => reader.read().catch(() => Promise.reject(new Error(LOST)));
    let bytes = new Uint8Array();
    for (let part = await read(); !part.done; part = await read()) {
      bytes = new Uint8Array([...bytes, ...part.value]);
      const whole = bytes.length & ~1; // a read may end inside a sample
      if (whole) view.received(fromPcm16(bytes.slice(0, whole).buffer));
      bytes = bytes.slice(whole);
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  }
}
