// One call, from its source to its result.
//
//   connecting -> listening -> finishing -> done
//
// Any state can lead straight to done or to failed. Every ending goes through `#end`, which
// releases all that the call holds.
import { FRAME_SAMPLES, level, resample } from "./audio.js";
import { checkFile, readVoice } from "./files.js";
import { openMicrophone } from "./microphone.js";
import { Recording } from "./recording.js";
import { LiveSocket, Transcription, asSentence } from "./server.js";
import { Speaker } from "./speaker.js";

// Seconds without a word from the server. It may be moving the call to another replica meanwhile.
const STALLED_AFTER = 6;
const LOST_AFTER = 30;
const SECOND_STOP_MS = 1000; // a Stop that comes sooner after the first is a slip of the finger
const FALSE_START_FRAMES = 12; // a call that is refused within these has no audio worth a card

export class Call {
  state = "connecting";
  error = null;
  refusal = ""; // why the server would not say the last text, or the agent could not answer
  isMuted = false;
  latency = null; // milliseconds
  levels = { you: 0, model: 0 };

  #result;
  #onChange;
  #source; // the microphone
  #socket; // or the request, for a recording to transcribe
  #speaker;
  #recording;
  #watchdog;
  #quietSeconds = 0;
  #startedAt = performance.now();
  #stoppedAt = null;
  #sentAt = [];
  #answered = 0; // frames
  #isQueued = false; // whether a recording is being sent, or waits behind others
  #isWhole = false; // whether the server has answered everything

  // The request is what `readRequest` in settings.js gives, with a token and perhaps a file.
  constructor(request, result, onChange) {
    this.request = request;
    this.#result = result;
    this.#onChange = onChange;
    this.#open().catch((error) => this.#end(error));
  }

  get isOver() {
    return this.state === "done" || this.state === "failed";
  }

  get isStalled() {
    return this.#quietSeconds >= STALLED_AFTER;
  }

  // Texts that the model has yet to say.
  get unsaid() {
    return this.#result.typed.unsaid;
  }

  get usesMicrophone() {
    return this.request.kind.hears && !this.request.file;
  }

  // The microphone's last words are waited for, and the reply to them. Anything else, and a second
  // Stop, ends at once.
  stop() {
    const isFirst = this.#stoppedAt === null;
    if (!isFirst && performance.now() - this.#stoppedAt < SECOND_STOP_MS) return;
    if (!isFirst || !this.usesMicrophone || !this.#socket) return this.#end();
    this.#stoppedAt = performance.now();
    this.#source.stop();
    this.#enter("finishing");
  }

  say(text) {
    this.refusal = "";
    this.#result.typed.add(text);
    this.#socket.send(JSON.stringify({ say: text }));
  }

  mute(on) {
    this.isMuted = on;
    this.#socket.send(JSON.stringify({ mute: on }));
    this.#onChange();
  }

  // The server does not know a file by its name.
  naming(message) {
    return message.replace(/^(The )?file/i, (words) => this.request.file?.name ?? words);
  }

  async #open() {
    const { kind, model, token, file, setup, maxUpload } = this.request;
    if (file) checkFile(file, maxUpload);
    if (kind.speaks) {
      const onPlayed = (heard) => {
        this.#result.addPlayed();
        this.#showLevel("model", heard);
      };
      this.#speaker = new Speaker({ isLive: kind.hears, onPlayed });
    }
    const voiceFile = this.request.voiceFile && (await readVoice(this.request.voiceFile));
    const source = this.usesMicrophone ? await openMicrophone() : null;
    if (this.isOver) return source?.stop();
    this.#source = source;
    const isRecorded = kind.hears && (kind.speaks || !file);
    this.#recording = new Recording([isRecorded && "you", kind.speaks && "model"].filter(Boolean));

    this.#result.uploadSize = file && file.size + (voiceFile?.size ?? 0);
    this.#isQueued = Boolean(file) && !kind.speaks;
    const handlers = {
      onEvent: (event) => this.#receive(event),
      onFailure: (error) => this.#end(error),
    };
    this.#socket = this.#isQueued
      ? new Transcription({ model: model.model, token, file, ...handlers })
      : new LiveSocket({
          query: { model: kind.isAgent ? "" : model.model, auth_id: token, rate: source?.rate ?? "" },
          setup: {
            ...setup,
            voice_bytes: voiceFile?.size ?? 0,
            voice_name: voiceFile?.name ?? "",
            file_bytes: file?.size ?? 0,
            file_name: file?.name ?? "",
          },
          uploads: [voiceFile, file].filter(Boolean),
          ...handlers,
        });
    this.#watchdog = setInterval(() => this.#countQuietSecond(), 1000);
    source?.start({
      onFrame: (pcm) => this.#send(pcm),
      onEnd: (error) => this.#endInput(error),
    });
  }

  #send(pcm) {
    if (this.isOver) return;
    this.#socket.send(pcm);
    this.#sentAt.push(performance.now());
    this.#recording.add("you", resample(pcm, this.#source.rate));
    this.#showLevel("you", level(pcm));
  }

  #endInput(error) {
    if (this.isOver) return;
    if (!this.#sentAt.length) return this.#end(error);
    this.error = error;
    this.levels.you = 0;
    this.#socket.send(this.request.kind.replies && !this.isMuted ? "answer" : "end");
    this.#enter("finishing");
  }

  #receive(event) {
    this.#quietSeconds = 0;
    switch (event.type) {
      case "uploaded":
        this.#result.addUploaded(event.bytes);
        break;
      case "ready":
        this.#result.total ??= event.seconds;
        if (this.request.kind.hears) this.#result.reveal();
        else this.latency = performance.now() - this.#startedAt;
        if (this.state === "connecting") this.state = "listening";
        break;
      case "frame":
        this.#result.add(event);
        if (this.request.kind.isAgent && event.heard.length) this.refusal = "";
        this.#isQueued = false;
        if (event.index !== null) this.#noteAnswer(event.index);
        break;
      case "audio":
        this.#play(event.pcm);
        break;
      case "warning":
        this.#result.warn(this.naming(asSentence(event.message)));
        break;
      case "refused":
        this.#result.typed.dropLast();
        this.refusal = asSentence(event.message);
        break;
      case "done":
        this.#playOut();
    }
    this.#onChange();
  }

  // The model's frame is followed by the file's, if it is answering one.
  #play(pcm) {
    const speech = pcm.subarray(0, FRAME_SAMPLES);
    if (this.request.file) this.#recording.add("you", pcm.subarray(FRAME_SAMPLES));
    this.#recording.add("model", speech);
    this.#result.typed.hear(level(speech));
    this.#speaker?.play(speech);
  }

  #noteAnswer(index) {
    const spokenAt = this.#sentAt[index + this.request.model.answerLag];
    if (spokenAt) {
      const latest = performance.now() - spokenAt;
      this.latency = 0.8 * (this.latency ?? latest) + 0.2 * latest;
    }
    this.#answered = index + 1;
  }

  async #playOut() {
    this.#isWhole = true;
    clearInterval(this.#watchdog);
    this.#source?.stop();
    this.#enter("finishing");
    await this.#speaker?.drained();
    this.#end();
  }

  // Ticks are counted rather than time, which also passes while the computer sleeps.
  #countQuietSecond() {
    if (this.#isQueued) return;
    if (++this.#quietSeconds >= LOST_AFTER) this.#end(new Error("The server stopped answering."));
    else this.#onChange();
  }

  #showLevel(side, value) {
    this.levels[side] = value;
    this.#onChange();
  }

  #closeSpeaker() {
    this.#speaker?.close();
    this.#speaker = null;
    this.levels.model = 0;
  }

  #enter(state) {
    this.state = state;
    this.#onChange();
  }

  #end(error) {
    if (this.isOver) return;
    this.error ??= error;
    this.#quietSeconds = this.levels.you = 0;
    clearInterval(this.#watchdog);
    this.#source?.stop();
    this.#socket?.close();
    this.#closeSpeaker();
    const isCut = Boolean(this.error) || !this.#isWhole;
    const isFalseStart = this.error && !this.#answered && this.#sentAt.length < FALSE_START_FRAMES;
    this.#result.finish({ audio: isFalseStart ? null : this.#recording?.finish(), isCut });
    this.#enter(this.error ? "failed" : "done");
  }
}
