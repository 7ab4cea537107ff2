// The words of a call, grouped into turns and shown as they come.
const LONGEST_PAUSE = 2; // seconds of silence within a turn
const PAUSE_FOR_REPLY = 0.6; // seconds of silence that end a turn once the other side has spoken
const LONG_TURN = 30; // seconds, after which the end of a sentence starts a new paragraph
const NAMES = { you: "You", model: "Model", typed: "Typed" };

export function clock(seconds) {
  const time = new Date(1000 * seconds).toISOString().slice(11, 19);
  return time.replace(/^00:0?|^0/, "");
}

export class Transcript {
  turns = []; // in the order in which they began
  #open = {}; // each side's last turn, until it is known to have ended
  #box;
  #hasNames;
  #shownHeight = 0;
  #isScrollDue = false;

  constructor(box, { hasNames }) {
    this.#box = box;
    this.#hasNames = hasNames;
  }

  // Adds a word or a piece of one. A new word starts with a space. Gives its turn.
  add(side, { text, start, end }) {
    let turn = this.#open[side];
    if (!turn || (/^\s/.test(text) && this.#isOver(turn, start))) {
      if (!text.trim()) return;
      turn = this.#open[side] = this.#begin(side, start);
    }
    turn.end = end;
    turn.text.appendData(turn.text.length ? text : text.trimStart());
    this.#follow();
    return turn;
  }

  endTurn(side) {
    this.#open[side] = null;
  }

  toString() {
    const name = (turn) => (this.#hasNames ? `${NAMES[turn.side]}: ` : "");
    return this.turns.map((turn) => `${name(turn)}${turn.text.data.trim()}\n`).join("");
  }

  #isOver(turn, now) {
    const longestPause = turn === this.turns.at(-1) ? LONGEST_PAUSE : PAUSE_FOR_REPLY;
    const length = now - turn.start;
    if (now - turn.end > longestPause || length > 3 * LONG_TURN) return true;
    return length > LONG_TURN && /[.?!]$/.test(turn.text.data);
  }

  // The caller's words come later than the model's, so a turn may belong before the last one.
  #begin(side, start) {
    const row = document.getElementById("turn").content.firstElementChild.cloneNode(true);
    const turn = { side, start, row, text: new Text() };
    row.dataset.side = side;
    row.querySelector(".name").textContent = this.#hasNames ? NAMES[side] : "";
    row.querySelector("time").textContent = clock(start);
    row.querySelector("p").append(turn.text);
    const place = this.turns.findLastIndex((other) => other.start <= start) + 1;
    this.#box.insertBefore(row, this.turns[place]?.row ?? null);
    this.turns.splice(place, 0, turn);
    return turn;
  }

  // Keeps the newest words in view, unless the reader has scrolled away from them.
  #follow() {
    if (this.#isScrollDue) return;
    this.#isScrollDue = true;
    requestAnimationFrame(() => {
      const box = this.#box;
      if (box.scrollTop + box.clientHeight >= this.#shownHeight - 2)
        box.scrollTop = box.scrollHeight;
      this.#shownHeight = box.scrollHeight;
      this.#isScrollDue = false;
    });
  }
}
