// Plays the model's speech as it arrives.
import { RATE, level } from "./audio.js";

const HEAD_START = 0.12; // seconds, to ride out jitter
const MAX_SCHEDULED = 25; // frames; every one costs the audio thread time until it has played
const MAX_BEHIND = 6; // frames, in a live call

export class Speaker {
  #context = new AudioContext({ sampleRate: RATE });
  #waiting = [];
  #scheduled = 0;
  #end = 0;
  #onDrained = () => {};
  #isLive;
  #onPlayed;

  // In a live call, a speaker that has fallen behind catches up by skipping silence.
  // `onPlayed` gets each frame's level once that has been heard.
  constructor({ isLive, onPlayed }) {
    this.#isLive = isLive;
    this.#onPlayed = onPlayed;
  }

  play(pcm) {
    if (this.#isLive && this.#scheduled > MAX_BEHIND && level(pcm) < 0.1) return;
    this.#waiting.push(pcm);
    this.#schedule();
  }

  // Resolves when everything has been played.
  drained() {
    return new Promise((resolve) => (this.#scheduled ? (this.#onDrained = resolve) : resolve()));
  }

  close() {
    this.#waiting = [];
    this.#onPlayed = () => {};
    this.#context.close();
  }

  #schedule() {
    while (this.#waiting.length && this.#scheduled < MAX_SCHEDULED) {
      const pcm = this.#waiting.shift();
      const buffer = new AudioBuffer({ length: pcm.length, sampleRate: RATE });
      buffer.copyToChannel(
        new Float32Array(pcm).map((sample) => sample / 32768),
        0,
      );
      const source = new AudioBufferSourceNode(this.#context, { buffer });
      source.connect(this.#context.destination);
      source.onended = () => {
        this.#scheduled--;
        this.#onPlayed(level(pcm));
        this.#schedule();
        if (!this.#scheduled) this.#onDrained();
      };
      const now = this.#context.currentTime;
      if (this.#end <= now) this.#end = now + HEAD_START;
      source.start(this.#end);
      this.#end += buffer.duration;
      this.#scheduled++;
    }
  }
}
