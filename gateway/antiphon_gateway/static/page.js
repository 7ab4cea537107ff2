// Keeps the page fitted to the server, joins its controls to the call, and shows the call's state.
import { Call } from "./call.js";
import { prepareMicrophone } from "./microphone.js";
import { Result, hasUnsavedResults } from "./result.js";
import { Full, NeedsToken, Refused, describeServer } from "./server.js";
import { chosenKind, fitTo, isOffered, readRequest, showRefusal, silentModel } from "./settings.js";

const CHECK_MS = 5000; // between looks at which models the server has
const STALLED = "The server is not answering. The call goes on if it comes back, or you can stop.";
const STALLED_AT_END = "The server is not answering. Stop again to do without the last words.";
const MAY_FIT = 'Your own words take a second slot, so try without "Show my words too".';
const NOT_A_TOKEN = "A token has no spaces, curly quotes or accents. Check how it was pasted.";

const $ = (id) => document.getElementById(id);
let token = "";
let call = null; // the latest, which may be over
let callProblem = "";
let serverProblem = "";
let checks = 0;

const isRunning = () => Boolean(call && !call.isOver);

// A screen reader repeats a text that is set again.
function setText(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

function statusOf({ state, isStalled, request: { kind, file } }) {
  if (isStalled) return "Waiting for the server";
  if (!kind.hears && (state === "listening" || state === "finishing")) return "Speaking";
  if (file && state === "listening") return kind.speaks ? "Playing the file" : "Transcribing";
  return state[0].toUpperCase() + state.slice(1);
}

function problem() {
  if (call?.isStalled) return call.state === "finishing" ? STALLED_AT_END : STALLED;
  if (silentModel()) return `${silentModel()} is not answering. Wait, or choose another model.`;
  if (call?.state === "failed" && !isOffered(call.request.model)) {
    return `The server no longer has ${call.request.model.model}. Its models are above.`;
  }
  return callProblem || (call?.request.kind.isAgent && call.refusal) || serverProblem;
}

function render() {
  setText("problem", problem());
  const kind = chosenKind();
  if (!kind) return;
  const running = isRunning() ? call : null;
  const isListening = running?.state === "listening";
  const focused = document.activeElement;

  $("controls").dataset.state = call?.isStalled ? "stalled" : (call?.state ?? "ready");
  setText("status", call ? statusOf(call) : "Ready");
  setText("start", running ? "Stop" : kind.start);
  $("start").classList.toggle("running", Boolean(running));
  $("settings").disabled = $("choose").disabled = Boolean(running);
  $("choose").hidden = $("your-side").hidden = !kind.hears;
  $("model-side").hidden = !kind.speaks;
  $("your-level").value = call?.levels.you ?? 0;
  $("model-level").value = call?.levels.model ?? 0;
  $("timing").hidden = !Number.isFinite(call?.latency);
  setText("latency-name", kind.hears ? "Latency" : "First audio");
  setText("latency", `${Math.round(call?.latency)} ms`);

  $("steering").hidden = !kind.isSteered;
  $("steering-fields").disabled = !isListening;
  setText("mute", running?.isMuted ? "Unmute the model" : "Mute the model");
  const unsaid = running?.unsaid ? `Texts still to say: ${running.unsaid}` : "";
  setText("steering-note", running?.refusal || unsaid);
  if (focused.closest(":disabled, #controls [hidden]")) $("start").focus();
}

function start(file) {
  const request = !isRunning() && readRequest();
  if (!request) return;
  Object.assign(request, { file, token });
  callProblem = "";
  call = new Call(request, new Result(request), () => {
    render();
    if (call.state === "failed") explain(call);
  });
  render();
  $("start").focus();
}

// A socket does not say why it was refused, so the server is asked whether it has changed.
async function explain(failed) {
  const { error, request } = failed;
  if (!(error instanceof Refused && showRefusal(error.message))) {
    callProblem = failed.naming(error.message);
  }
  if (error instanceof Full && request.setup.listener) callProblem += ` ${MAY_FIT}`;
  render();
  $("problem").scrollIntoView({ block: "nearest" });
  await checkServer();
}

// Fits the page to what the server has now, or asks for a token.
async function checkServer() {
  const check = ++checks;
  const answer = await describeServer(token).catch((error) => error);
  if (check !== checks || isRunning()) return;
  const wasDown = serverProblem || silentModel();
  serverProblem = "";
  if (answer instanceof NeedsToken) {
    showLogin();
  } else if (answer instanceof Error) {
    serverProblem = answer.message;
  } else {
    fitTo(answer);
    if (wasDown) callProblem = "";
    if ($("controls").hidden) showControls();
  }
  $("looking").hidden = true;
  render();
}

function showLogin() {
  const wasSignedIn = !$("controls").hidden;
  const refusal = wasSignedIn ? "The server no longer takes that token." : "That token is wrong.";
  callProblem = "";
  $("controls").hidden = true;
  $("login").hidden = false;
  showTokenProblem(token ? refusal : "");
}

function showTokenProblem(message) {
  $("token-problem").textContent = message;
  $("token").ariaInvalid = Boolean(message);
  $("token").focus();
  $("token").select();
}

function showControls() {
  const wasSigningIn = !$("login").hidden;
  $("login").hidden = true;
  $("controls").hidden = false;
  if (wasSigningIn) $("start").focus();
  prepareMicrophone().catch(() => {}); // a call tries again, and says what is wrong
}

function keepChecking() {
  const isDue = !isRunning() && !document.hidden && $("login").hidden;
  Promise.resolve(isDue && checkServer()).finally(() => setTimeout(keepChecking, CHECK_MS));
}

$("login").onsubmit = (event) => {
  event.preventDefault();
  const given = $("token").value.trim();
  if (!given) return showTokenProblem("Enter the token.");
  if (!/^[!-~]*$/.test(given)) return showTokenProblem(NOT_A_TOKEN);
  token = given;
  checkServer();
};
$("start").onclick = (event) => {
  if (event.detail > 1) return; // a double-click would undo its own first half
  if (isRunning()) call.stop();
  else start();
};
$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  if ($("file").files.length) start($("file").files[0]);
  $("file").value = "";
};
$("models").onchange = () => {
  call = null;
  callProblem = "";
  render();
};
$("steering").onsubmit = (event) => {
  event.preventDefault();
  if ($("say").value.trim()) call.say($("say").value);
  $("say").value = "";
};
$("mute").onclick = () => call.mute(!call.isMuted);
window.onbeforeunload = (event) => {
  if (isRunning() || hasUnsavedResults()) event.preventDefault();
};
checkServer().finally(() => setTimeout(keepChecking, CHECK_MS));
