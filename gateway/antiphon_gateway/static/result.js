// What one call produced: a card with its words, its progress and its own downloads.
import { FRAME_SECONDS } from "./audio.js";
import { toSrt, toVtt } from "./subtitles.js";
import { Transcript, clock } from "./transcript.js";
import { TypedTexts } from "./typed.js";

const list = document.getElementById("results");
let count = 0;

// Whether leaving the page would lose a result that was never copied or saved.
export const hasUnsavedResults = () => Boolean(list.querySelector("article:not([data-saved])"));

export class Result {
  total = null; // seconds of audio to go through, where that is known
  uploadSize = null; // bytes
  #card = document.getElementById("result").content.firstElementChild.cloneNode(true);
  #request;
  #name; // of its files
  #transcript;
  #words = []; // for subtitles, with null for the end of a turn
  #made = 0; // seconds that the server has answered
  #played = 0; // frames
  #uploaded = 0;
  #isWhole = false;

  constructor(request) {
    const { kind, model, file, setup } = (this.#request = request);
    const title = file?.name ?? `${kind.result} ${++count}`;
    this.#name = file ? title.replace(/(?<=.)\.[^.]*$/, "") : title.toLowerCase().replace(" ", "-");
    this.#card.ariaLabel = this.#part("title").textContent = title;
    this.#part("model").textContent = model.model;
    this.#part("progress").hidden = !file;
    const box = this.#part("words");
    box.classList.toggle("growing", Boolean(kind.hears));
    box.classList.toggle("two-sided", Boolean(kind.hears && kind.speaks));
    if (file) box.ariaLive = "off"; // a file's words come faster than they can be read out
    this.#transcript = new Transcript(box, { hasNames: kind.hears && kind.speaks });
    this.typed = new TypedTexts(this.#transcript);
    if (!kind.hears) this.#transcript.add("model", { text: setup.text, start: 0, end: 0 });

    this.#part("copy").onclick = () => this.#copy();
    this.#part("text").onclick = () => this.#save("txt", this.#text());
    this.#part("srt").onclick = () => this.#save("srt", toSrt(this.#timedWords()));
    this.#part("vtt").onclick = () => this.#save("vtt", toVtt(this.#timedWords()));
    this.#part("audio").onclick = () => this.#markSaved();
    this.#part("clear").onclick = () => this.#remove();
    this.#showActions();
    list.prepend(this.#card);
  }

  // On a small screen, the card starts below the fold.
  reveal() {
    this.#card.scrollIntoView({ block: "nearest" });
  }

  addUploaded(bytes) {
    if (!this.uploadSize) return;
    this.#uploaded += bytes;
    const share = (this.#part("progress").value = this.#uploaded / this.uploadSize);
    this.#part("position").textContent = `Uploading, ${Math.floor(100 * share)}%`;
  }

  addPlayed() {
    this.#played++;
    this.#showPosition();
  }

  warn(message) {
    const warning = Object.assign(document.createElement("p"), { textContent: message });
    this.#part("warnings").append(warning);
  }

  // Takes one of the server's `frame` events.
  add({ text, seconds, heard = [], words = [], typed }) {
    const { hears, speaks } = this.#request.kind;
    for (const word of heard) {
      if (word) this.#transcript.add("you", { ...word, text: ` ${word.text}` });
      else this.#transcript.endTurn("you");
    }
    const said = { text, start: seconds - FRAME_SECONDS, end: seconds };
    if (!this.typed.take(said, typed) && text && hears && speaks) this.#transcript.add("model", said);
    this.#words.push(...(speaks ? words : heard));
    this.#made = seconds;
    this.#showPosition();
    if (text || heard.length || words.length) this.#showActions();
  }

  // A call that ends with nothing to keep leaves no card.
  finish({ audio, isCut }) {
    this.typed.finish(this.#made);
    this.#showActions();
    const hasWords = this.#request.kind.hears && this.#transcript.turns.length;
    if (isCut && !audio && !hasWords) return this.#remove();
    this.#isWhole = !isCut;
    if (this.#isWhole) this.total = this.#made - this.#position >= 1 ? this.#made : null;
    this.#showPosition();
    this.#part("words").classList.remove("growing");
    delete this.#card.dataset.saved;
    this.#part("progress").hidden = true;
    this.#part("clear").hidden = false;
    Object.assign(this.#part("cut"), { hidden: !isCut, textContent: this.#cutMark });
    if (audio) {
      const download = this.#fileName("wav");
      const href = URL.createObjectURL(audio);
      Object.assign(this.#part("audio"), { href, download, title: download, hidden: false });
      Object.assign(this.#part("player"), { src: href, hidden: false });
    }
  }

  // A text is spoken faster than it is heard.
  get #position() {
    return this.#request.kind.hears ? this.#made : this.#played * FRAME_SECONDS;
  }

  get #cutMark() {
    return `Cut short at ${clock(this.#position)}${this.total ? ` of ${clock(this.total)}` : ""}`;
  }

  #part(name) {
    return this.#card.querySelector(`[data-part=${name}]`);
  }

  #showPosition() {
    const text = clock(this.#position) + (this.total ? ` of ${clock(this.total)}` : "");
    if (this.#part("position").textContent === text) return;
    this.#part("position").textContent = text;
    if (this.total) this.#part("progress").value = this.#position / this.total;
    else this.#part("progress").removeAttribute("value");
  }

  #showActions() {
    this.#part("copy").hidden = this.#part("text").hidden = !this.#transcript.turns.length;
    this.#part("srt").hidden = this.#part("vtt").hidden = !this.#words.length;
  }

  #text() {
    return `${this.#transcript}${this.#isWhole ? "" : `[${this.#cutMark}]\n`}`;
  }

  #timedWords() {
    const mark = { text: `[${this.#cutMark}]`, start: this.#made, end: this.#made };
    return this.#isWhole ? this.#words : [...this.#words, null, mark];
  }

  // A reply to a file is named apart from that file.
  #fileName(extension) {
    const isReply = this.#request.file && this.#request.kind.speaks;
    return `${this.#name}${isReply ? "-reply" : ""}${this.#isWhole ? "" : "-cut"}.${extension}`;
  }

  #save(extension, text) {
    const href = URL.createObjectURL(new Blob([text]));
    Object.assign(document.createElement("a"), {
      href,
      download: this.#fileName(extension),
    }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    this.#markSaved();
  }

  async #copy() {
    const button = this.#part("copy");
    try {
      await navigator.clipboard.writeText(this.#text());
      button.textContent = "Copied";
      this.#markSaved();
    } catch {
      getSelection().selectAllChildren(this.#part("words")); // plain HTTP has no clipboard
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  }

  #markSaved() {
    this.#card.dataset.saved = "";
  }

  #remove() {
    if (this.#card.contains(document.activeElement)) {
      const neighbour = this.#card.nextElementSibling ?? this.#card.previousElementSibling;
      (neighbour ?? document.getElementById("start")).focus();
    }
    URL.revokeObjectURL(this.#part("audio").href);
    this.#card.remove();
  }
}
