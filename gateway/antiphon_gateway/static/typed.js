// Follows the texts that the model was told to say, and marks each with what became of it.
const AUDIBLE = 0.25; // as `level` gives it
// Speech trails its text, so the first frames hold the turn before, and some after it are its own.
const LEAD_FRAMES = 5;
const TAIL_FRAMES = 12;

export class TypedTexts {
  #transcript;
  #waiting = []; // texts that have not begun
  #sounding = []; // those that have, and whose speech may not be over
  #current = null; // the one whose words are coming

  constructor(transcript) {
    this.#transcript = transcript;
  }

  get unsaid() {
    return this.#waiting.length + Boolean(this.#current);
  }

  add(text) {
    this.#waiting.push(text);
  }

  dropLast() {
    this.#waiting.pop();
  }

  // Takes a frame's text and the state of the oldest typed one. Says whether the text was typed.
  take(word, state) {
    if (state !== "speaking" && state !== "spoken") return false;
    this.#transcript.endTurn("model");
    if (!this.#current) {
      this.#waiting.shift();
      this.#sounding.push((this.#current = { frames: 0, tail: TAIL_FRAMES, wasHeard: false }));
    }
    if (word.text) this.#current.turn = this.#transcript.add("typed", word) ?? this.#current.turn;
    if (state === "spoken") {
      this.#current = null;
      this.#transcript.endTurn("typed");
    }
    return true;
  }

  // Takes the level of each frame of the model's speech.
  hear(level) {
    for (const text of this.#sounding) {
      text.wasHeard ||= ++text.frames > LEAD_FRAMES && level > AUDIBLE;
      if (text !== this.#current && !--text.tail && !text.wasHeard) mark(text.turn, "not said");
      text.isLoud = level > AUDIBLE;
    }
    this.#sounding = this.#sounding.filter((text) => text.tail);
  }

  finish(seconds) {
    for (const text of this.#sounding) {
      if (text === this.#current || text.isLoud) mark(text.turn, "cut off");
      else if (!text.wasHeard) mark(text.turn, "not said");
    }
    for (const text of this.#waiting.splice(0)) {
      this.#transcript.endTurn("typed");
      mark(this.#transcript.add("typed", { text, start: seconds, end: seconds }), "not said");
    }
  }
}

const mark = (turn, outcome) => turn?.text.appendData(` [${outcome}]`);
