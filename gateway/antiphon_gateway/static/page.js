// Fits the page to the model, and joins its controls to the calls.
import { RATE, Speaker, level, openFile, openMicrophone, toWav } from "./audio.js";
import { NeedsToken, converse, describeModel, speak } from "./calls.js";

const KINDS = {
  dialogue: { name: "dialogue", start: "Talk", title: "What the model says", hears: true, speaks: true },
  translation: { name: "translation", start: "Talk", title: "Translation", hears: true, speaks: true },
  speech_to_text: { name: "speech to text", start: "Dictate", title: "Transcript", hears: true },
  text_to_speech: { name: "text to speech", start: "Speak", speaks: true },
};
const HINTS = {
  demo: "The demo knows only digits. Say up to eight in English, and it reads them back.",
  "demo-stt": "The demo knows only digits. Say a few in English.",
};
const RETRY_MS = 3000;

const $ = (id) => document.getElementById(id);
let model, kind, running;

function showProblem(message) {
  $("problem").textContent = message;
  $("problem").hidden = !message;
}

async function connect() {
  try {
    model = await describeModel($("token").value);
  } catch (error) {
    const needsToken = error instanceof NeedsToken;
    $("login").hidden = !needsToken;
    if (needsToken) $("model").textContent = "This server needs a token.";
    else setTimeout(connect, RETRY_MS);
    return showProblem(needsToken && !$("token").value ? "" : error.message);
  }
  kind = KINDS[model.kind];
  showProblem("");
  $("model").textContent = `${model.model} · ${kind.name}`;
  $("hint").textContent = HINTS[model.model] ?? "";
  $("words-title").textContent = kind.title;
  $("latency-name").textContent = kind.hears ? "Latency" : "First audio";
  $("voice").replaceChildren(...model.voices.map((name) => new Option(name)));
  if (model.defaultVoice) $("voice").value = model.defaultVoice;
  const shown = {
    login: false,
    controls: true,
    hint: HINTS[model.model],
    "voice-field": model.voices.length,
    "prompt-field": model.takesPrompt,
    "text-field": !kind.hears,
    choose: kind.hears,
    words: kind.hears,
    "your-side": kind.hears,
    "model-side": kind.speaks,
  };
  for (const [id, isShown] of Object.entries(shown)) $(id).hidden = !isShown;
  showRunning(null);
}

function showRunning(controller) {
  running = controller;
  $("start").textContent = running ? "Stop" : kind.start;
  $("start").classList.toggle("running", Boolean(running));
  for (const id of ["choose", "voice", "prompt", "text"]) $(id).disabled = Boolean(running);
  $("your-level").value = $("model-level").value = 0;
}

// What one call shows, plays and records.
class View {
  speaker = new Speaker();
  yours = { rate: RATE, frames: [] };
  models = { rate: RATE, frames: [] };
  answerLag = model.answerLag;
  waitsForEnd = false; // for the text that trails the microphone
  #latency;

  sent(samples, rate) {
    this.yours.rate = rate;
    this.yours.frames.push(samples);
    $("your-level").value = level(samples);
  }

  received(samples) {
    this.models.frames.push(samples);
    this.speaker.play(samples, () => ($("model-level").value = level(samples)));
  }

  text(text) {
    if (!text) return;
    $("transcript").append(text);
    $("transcript").scrollTop = $("transcript").scrollHeight;
  }

  latency(milliseconds) {
    this.#latency = 0.8 * (this.#latency ?? milliseconds) + 0.2 * milliseconds;
    $("latency").value = `${Math.round(this.#latency)} ms`;
  }
}

async function call(file) {
  showRunning(new AbortController());
  showProblem("");
  $("transcript").replaceChildren();
  const [view, { signal }, isDialogue] = [new View(), running, model.kind === "dialogue"];
  const [token, voice] = [$("token").value, $("voice").value];
  try {
    if (kind.hears) {
      const pacing = { realTime: kind.speaks, silence: isDialogue ? 8 : 0 };
      const source = await (file ? openFile(file, pacing) : openMicrophone());
      view.waitsForEnd = !file && !isDialogue;
      await converse(source, { auth_id: token, voice, prompt: $("prompt").value }, view, signal);
    } else {
      await speak($("text").value, voice, token, view, signal);
    }
    while (view.speaker.secondsLeft && (!signal.aborted || view.waitsForEnd)) {
      await new Promise((wake) => setTimeout(wake, 50));
    }
  } catch (error) {
    showProblem(error.message);
  }
  view.speaker.close();
  const recording = await toWav([view.yours, view.models]);
  if (recording) {
    URL.revokeObjectURL($("download").href);
    Object.assign($("download"), { href: URL.createObjectURL(recording), hidden: false });
  }
  showRunning(null);
}

$("start").onclick = () => (running ? running.abort() : call());
$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  if ($("file").files.length) call($("file").files[0]);
  $("file").value = "";
};
$("login").onsubmit = (event) => {
  event.preventDefault();
  connect();
};
connect();
