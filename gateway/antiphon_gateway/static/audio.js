// The microphone, files, the speaker, and the recording of a call.
export const RATE = 24000;
export const FRAME_SECONDS = 0.08;

const BUFFER_SECONDS = 0.12; // of head start for the speaker, to ride out jitter
const MICROPHONE_PROBLEMS = {
  NotAllowedError: "The microphone is blocked. Allow it in this site's settings, and try again.",
  NotFoundError: "No microphone was found. Connect one, or send a file.",
};

export const toPcm16 = (samples) =>
  Int16Array.from(samples, (sample) => Math.max(-1, Math.min(1, sample)) * 32767);

export const fromPcm16 = (buffer) => Float32Array.from(new Int16Array(buffer), (s) => s / 32768);

// From 0 at -60 dB to 1 at full scale.
export function level(samples) {
  const power = samples.reduce((sum, sample) => sum + sample * sample, 0) / samples.length;
  return Math.max(0, 1 + Math.log10(power + 1e-12) / 6);
}

// A source has a `rate`, `start(onFrame, onEnd)` and `stop()`.
export async function openMicrophone() {
  if (!navigator.mediaDevices) {
    throw new Error("The microphone is blocked: browsers allow it only on localhost or HTTPS.");
  }
  const audio = { echoCancellation: true, noiseSuppression: false, autoGainControl: false };
  const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(MICROPHONE_PROBLEMS[error.name] ?? `The microphone failed: ${error.message}`);
  });
  const context = new AudioContext(); // at the device's own rate, as Firefox takes no other
  await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
  const mono = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
  const capture = new AudioWorkletNode(context, "capture", mono);
  const early = [];
  capture.port.onmessage = ({ data }) => early.push(data); // said while the call connects
  context.createMediaStreamSource(stream).connect(capture);
  return {
    rate: context.sampleRate,
    start(onFrame) {
      early.forEach(onFrame);
      capture.port.onmessage = ({ data }) => onFrame(data);
    },
    stop() {
      capture.port.onmessage = null;
      stream.getTracks().forEach((track) => track.stop());
      if (context.state !== "closed") context.close();
    },
  };
}

// In real time with `silence` seconds after it, which leave a dialogue model time to answer.
export async function openFile(file, { realTime, silence }) {
  const decoded = await new OfflineAudioContext(1, 1, RATE)
    .decodeAudioData(await file.arrayBuffer())
    .catch(() => Promise.reject(new Error(`${file.name} is not audio that this browser can read.`)));
  const samples = await render(decoded, decoded.duration + silence);
  const size = RATE * FRAME_SECONDS;
  let timer;
  return {
    rate: RATE,
    start(onFrame, onEnd) {
      const began = performance.now();
      let sent = 0;
      timer = setInterval(() => {
        const due = realTime ? ((performance.now() - began) / 1000) * RATE : sent + 50 * size;
        for (; sent < Math.min(due, samples.length); sent += size) {
          onFrame(samples.subarray(sent, sent + size));
        }
        if (sent >= samples.length) onEnd();
      }, 20);
    },
    stop: () => clearInterval(timer),
  };
}

export class Speaker {
  #context = new AudioContext({ sampleRate: RATE });
  #end = 0;

  // `onHeard` is called as the samples finish playing.
  play(samples, onHeard) {
    const source = new AudioBufferSourceNode(this.#context, { buffer: toBuffer([samples], RATE) });
    if (this.#end < this.#context.currentTime) {
      this.#end = this.#context.currentTime + BUFFER_SECONDS;
    }
    source.connect(this.#context.destination);
    source.onended = onHeard;
    source.start(this.#end);
    this.#end += samples.length / RATE;
  }

  get secondsLeft() {
    return Math.max(0, this.#end - this.#context.currentTime);
  }

  close() {
    if (this.#context.state !== "closed") this.#context.close();
  }
}

// A WAV file with a channel for each side, `{ rate, frames }`, that has any audio.
export async function toWav(sides) {
  const heard = sides.filter((side) => side.frames.length);
  if (!heard.length) return null;
  const buffers = heard.map((side) => toBuffer(side.frames, side.rate));
  const seconds = Math.max(...buffers.map((buffer) => buffer.duration));
  const channels = await Promise.all(buffers.map((buffer) => render(buffer, seconds)));
  const count = channels.length;
  const mixed = new Float32Array(count * channels[0].length);
  const data = toPcm16(mixed.map((_, i) => channels[i % count][Math.floor(i / count)]));
  const format = [16, 1 | (count << 16), RATE, 2 * count * RATE, (2 * count) | (16 << 16)];
  const words = (...values) => Uint32Array.from(values);
  const header = ["RIFF", words(36 + data.byteLength), "WAVEfmt ", words(...format)];
  return new Blob([...header, "data", words(data.byteLength), data], { type: "audio/wav" });
}

function toBuffer(frames, sampleRate) {
  const length = frames.reduce((sum, frame) => sum + frame.length, 0);
  const buffer = new AudioBuffer({ length, sampleRate });
  let offset = 0;
  for (const frame of frames) {
    buffer.copyToChannel(frame, 0, offset);
    offset += frame.length;
  }
  return buffer;
}

// Mono at 24 kHz, padded with silence.
async function render(buffer, seconds) {
  const context = new OfflineAudioContext(1, Math.ceil(seconds * RATE), RATE);
  const source = new AudioBufferSourceNode(context, { buffer });
  source.connect(context.destination);
  source.start();
  return (await context.startRendering()).getChannelData(0);
}
