// Runs on the audio thread, and posts the microphone's samples 80 ms at a time.
registerProcessor(
  "capture",
  class extends AudioWorkletProcessor {
    frame = new Float32Array(Math.round(0.08 * sampleRate));
    filled = 0;

    process([[samples = []]]) {
      for (const sample of samples) {
        this.frame[this.filled++] = sample;
        if (this.filled === this.frame.length) {
          this.port.postMessage(this.frame);
          this.filled = 0;
        }
      }
      return true;
    }
  },
);
