// Runs before the page's own code. It notes the microphones that the page opens, and gives tests a
// socket and an upload whose server they play themselves.
window.microphones = [];
const getUserMedia = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
navigator.mediaDevices.getUserMedia = async (constraints) => {
  await window.permission;
  const stream = "microphoneSamples" in window ? playSamples() : await getUserMedia(constraints);
  microphones.push(...stream.getTracks());
  return stream;
};

function playSamples() {
  if (!microphoneSamples) throw new DOMException("Permission denied", "NotAllowedError");
  const context = new AudioContext();
  const buffer = new AudioBuffer({ length: microphoneSamples.length, sampleRate: 24000 });
  buffer.copyToChannel(Float32Array.from(microphoneSamples), 0);
  const source = new AudioBufferSourceNode(context, { buffer });
  const { stream } = source.connect(context.createMediaStreamDestination());
  source.start();
  return stream;
}

window.AudioWorkletNode = class extends AudioWorkletNode {
  constructor(...options) {
    super(...options);
    window.capture = this;
    window.capturedSamples = 0;
    this.port.addEventListener("message", ({ data }) => (capturedSamples += data?.length ?? 0));
  }
};

window.ScriptedSocket = class {
  static OPEN = 1;
  readyState = 0;
  texts = [];
  samples = 0;

  constructor() {
    window.socket = this;
  }

  send(message) {
    if (typeof message === "string") this.texts.push(message);
    else this.samples += message.length ?? 0;
  }

  close() {
    this.readyState = 3;
  }

  // From here on, the server's side. An event of another kind than an object is audio.
  emit(...events) {
    if (!this.readyState) {
      this.readyState = 1;
      this.onopen();
    }
    for (const event of events) {
      this.onmessage?.({ data: event.buffer ?? JSON.stringify(event) });
    }
  }

  drop() {
    this.close();
    this.onclose();
  }
};

window.ScriptedUpload = class {
  readyState = 1;
  status = 200;
  responseText = "";
  upload = {};
  open() {}
  setRequestHeader() {}

  send() {
    window.socket = this;
  }

  abort() {
    this.readyState = 4;
  }

  emit(...events) {
    this.responseText += events.map((event) => `${JSON.stringify(event)}\n`).join("");
    this.onprogress();
  }
};
