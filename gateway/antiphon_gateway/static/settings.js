// The choice of a model, and the fields that the chosen one takes.
import { megabytes } from "./files.js";

const KINDS = {
  agent: {
    name: "agent",
    start: "Talk",
    result: "Conversation",
    hint: "Talk as you would on the phone. The agent answers when you pause.",
    hears: true,
    speaks: true,
    isAgent: true,
    replies: true,
  },
  dialogue: {
    name: "dialogue",
    start: "Talk",
    result: "Conversation",
    hint: "Talk as you would on the phone. The model listens while it speaks.",
    hears: true,
    speaks: true,
    isSteered: true,
    replies: true,
  },
  translation: {
    name: "translation",
    start: "Talk",
    result: "Translation",
    hint: "Speak, and the model translates as you go.",
    hears: true,
    speaks: true,
  },
  speech_to_text: {
    name: "speech to text",
    start: "Dictate",
    result: "Dictation",
    hint: "Dictate, or send a recording for its transcript and subtitles.",
    hears: true,
  },
  text_to_speech: {
    name: "text to speech",
    start: "Speak",
    result: "Speech",
    hint: "Write something, and the model reads it aloud.",
    speaks: true,
  },
};
const DEMO_HINTS = {
  demo: "The demo knows only digits. Say up to eight in English, and it reads them back.",
  "demo-stt": "The demo knows only digits. Say a few in English.",
  "demo-tts": "The demo knows only digits. Write a few, such as 3 1 4 1 5.",
};
const FIELDS = ["prompt", "text", "voice"]; // that can have a problem shown beside them
const RECORDING = "/recording"; // the value of that choice of voice, which no voice has as its name

const $ = (id) => document.getElementById(id);
let server, model, recording;

export const chosenKind = () => model && KINDS[model.kind];

const modelKey = ({ kind, model }) => `${kind} ${model}`;

const findIn = ({ models }, wanted) => models.find((one) => modelKey(one) === modelKey(wanted));

export const isOffered = (wanted) => Boolean(findIn(server, wanted));

// The chosen model's name, if it has stopped answering.
export const silentModel = () => (model?.isSilent ? model.model : "");

// Offers the server's models, keeping the choice and the fields where they still apply.
// A chosen model that is missing may only have hung, so it stays, unless all the models are new.
export function fitTo(description) {
  const isSameServer = server?.models.some((one) => findIn(description, one));
  if (isSameServer && !findIn(description, model)) {
    description.models.splice(server.models.indexOf(model), 0, { ...model, isSilent: true });
  }
  if (JSON.stringify(description) === JSON.stringify(server)) return;
  server = description;
  const hadFocus = $("models").contains(document.activeElement);
  choose((model && findIn(server, model)) ?? server.models[0]);
  $("models").replaceChildren(...server.models.map(modelChoice));
  if (hadFocus) $("models").querySelector(":checked").focus();
}

function modelChoice(offered) {
  const label = $("model-choice").content.firstElementChild.cloneNode(true);
  label.querySelector("strong").textContent = offered.model;
  label.querySelector("span").textContent = offered.isSilent
    ? "not answering"
    : KINDS[offered.kind].name;
  label.querySelector("input").checked = offered === model;
  label.querySelector("input").onchange = () => choose(offered);
  return label;
}

function choose(offered) {
  model = offered;
  const kind = chosenKind();
  const isDemo = !kind.isAgent && Object.hasOwn(DEMO_HINTS, model.model);
  $("hint").textContent = isDemo ? DEMO_HINTS[model.model] : kind.hint;
  $("text").defaultValue = isDemo ? "3 1 4 1 5" : "Hello there. What would you like me to say?";
  $("prompt-limit").textContent = `Up to ${personaLimit()}.`;
  $("choose-voice").textContent = model.clonesVoices ? "Use a recording" : "Use a voice file";
  $("listener-name").textContent = model.listener;
  offerVoices($("voice").value);
  showFieldProblem(null);
  const shown = {
    "voice-field": model.voices.length || model.takesVoiceFile,
    "choose-voice": model.takesVoiceFile,
    "prompt-field": model.takesPrompt,
    "text-field": !kind.hears,
    "listener-field": model.listener,
  };
  for (const [id, isShown] of Object.entries(shown)) $(id).hidden = !isShown;
}

function offerVoices(wanted) {
  const options = model.voices.map((name) => new Option(name));
  if (!options.length) options.push(new Option("The model's own", ""));
  if (recording && model.takesVoiceFile) options.push(new Option(recording.name, RECORDING));
  $("voice").replaceChildren(...options);
  const isListed = (value) => options.some((option) => option.value === value);
  $("voice").value = [wanted, model.defaultVoice].find(isListed) ?? options[0].value;
}

const personaLimit = () => `${model.maxPersona.toLocaleString("en")} tokens, shared with the voice`;

// What the fields ask for. If one of them will not do, it says why, and this gives null.
export function readRequest() {
  const kind = chosenKind();
  const voiceFile = $("voice").value === RECORDING ? recording : null;
  const setup = {
    voice: voiceFile ? "" : $("voice").value,
    prompt: model.takesPrompt ? $("prompt").value : "",
    listener: ($("listener").checked && model.listener) || "",
    agent: Boolean(kind.isAgent),
    text: kind.hears ? null : $("text").value,
  };
  const problem = findProblem(setup, voiceFile);
  showFieldProblem(...(problem ?? [null]));
  return problem ? null : { model, kind, setup, voiceFile, maxUpload: server.maxUpload };
}

function findProblem({ prompt, text }, voiceFile) {
  const { maxText, maxUpload } = server;
  if (prompt.length > maxText)
    return ["prompt", `This is too long: it may have ${personaLimit()}.`];
  if (text?.trim() === "") return ["text", "Write something to say."];
  if (text?.length > maxText) {
    return ["text", `This is too long: it may have ${maxText.toLocaleString("en")} characters.`];
  }
  if (voiceFile?.size > maxUpload) {
    return ["voice", `The voice file is too large: it may have ${megabytes(maxUpload)}.`];
  }
  return null;
}

// Shows the server's refusal beside the field that it names. Says whether there is such a field.
export function showRefusal(message) {
  const isInUse = (id) => !$(`${id}-field`).hidden && $(id).value;
  const field = FIELDS.find((id) => isInUse(id) && new RegExp(`\\b${id}\\b`, "i").test(message));
  showFieldProblem(field, message);
  return Boolean(field);
}

function showFieldProblem(field, message) {
  for (const id of FIELDS) {
    $(`${id}-problem`).textContent = id === field ? message : "";
    $(id).ariaInvalid = id === field;
  }
  if (field) $(field).focus();
}

for (const id of FIELDS) $(id).oninput = () => showFieldProblem(null);
$("choose-voice").onclick = () => $("voice-file").click();
$("voice-file").onchange = () => {
  recording = $("voice-file").files[0] ?? recording;
  $("voice-file").value = "";
  offerVoices(RECORDING);
  showFieldProblem(null);
};
