"""Trains the built-in demo models, and writes them into the package. Run it again to resume.

python tools/train_demo.py fsdd-train.tar.gz
"""

import argparse
import copy
import multiprocessing
import os
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from antiphon.frames import Samples
from antiphon_runtime.devices.memory import tune_allocator_for_steps
from antiphon_runtime.settings import BUILT_IN_MODELS
from demo_training import corpus, decoder, encoder, episodes, export, lms, small_mimi, tts, voices
from demo_training.listener import Listener
from demo_training.loop import Run
from demo_training.turns import HURRIED_GAPS, USUAL_GAPS

Result = TypeVar("Result")

# The callers' turns, and how many times each is recoloured. A trained LM needs fewer.
CORPUS_SIZE, CORPUS_SIZE_FROM_START = (5000, 6), (3000, 4)
HURRIED_TURNS = 700
PIPER_VOICES = (voices.OWN_VOICE, voices.CALLER_VOICE)
STEPS = {
    "encoder": 5000,
    "decoder": 5000,
    "stt": 3000,
    "dialogue": 6000,
    "steering": 900,
    "rehearsal": 500,
    "tts": 800,
}
MODELS = ("demo", "demo-stt", "demo-tts")


@dataclass(frozen=True)
class Recipe:
    """Each stage keeps its result in the work folder, and is skipped once that is there."""

    recordings: Path
    work: Path
    seed: int
    start: Path | None = None  # a trained `demo`, whose codec is kept and whose LM is trained on

    def own_voice(self) -> Samples:
        return self._kept(
            "own_voice", lambda: voices.own_voice(Listener("openai/whisper-small"), self.seed)
        )

    def callers(self) -> corpus.Corpus:
        def piper() -> list[list[voices.Take]]:
            listener = Listener("openai/whisper-base")
            return [voices.piper_takes(name, listener, 5, self.seed) for name in PIPER_VOICES]

        def build() -> corpus.Corpus:
            espeak = voices.espeak_speakers(np.random.default_rng(self.seed))
            groups = [
                (0.66, self._recorded()),
                (0.22, list(espeak.values())),
                (0.12, self._kept("piper", piper)),
            ]
            return corpus.build_corpus(groups, self._corpus_size[0], USUAL_GAPS, self.seed)

        return self._kept("corpus", build)

    def hurried_callers(self) -> corpus.Corpus:
        """Turns whose words run together, from more of Piper's takes than Whisper has time for."""

        def build() -> corpus.Corpus:
            piper = [voices.unchecked_piper_takes(v, 16, self.seed + 100) for v in PIPER_VOICES]
            groups = [(0.3, self._recorded()), (0.7, piper)]
            return corpus.build_corpus(groups, HURRIED_TURNS, HURRIED_GAPS, self.seed)

        return self._kept("hurried_corpus", build)

    def mimi_encoder(self) -> Any:
        """Mimi, with a decoder that may still be untrained."""
        if self.start:
            return small_mimi.load_mimi(self.start)
        mimi = small_mimi.new_mimi()
        mimi.load_state_dict(
            self._kept(
                "encoder",
                lambda: encoder.train_encoder(self.callers(), self._run("encoder")).state_dict(),
            )
        )
        return mimi

    def material(self, *, hurried: bool = False) -> lms.Material:
        mimi, callers = self.mimi_encoder(), self.hurried_callers() if hurried else self.callers()
        torch.manual_seed(self.seed)
        name, versions = "hurried_codes" if hurried else "codes", self._corpus_size[1]
        codes = self._kept(name, lambda: encoder.corpus_codes(mimi, callers, versions))
        layers = [*mimi.quantizer.rvq_first.vq.layers, *mimi.quantizer.rvq_rest.vq.layers]
        return lms.Material(callers, codes, torch.stack([layer.embedding for layer in layers]))

    def own_codes(self) -> torch.Tensor:
        if not (start := self.start):
            return decoder.OwnVoice.encode(self.mimi_encoder(), self.own_voice()).codes
        return self._kept(
            "own_codes", lambda: lms.spoken_codes(lms.load_dialogue(start), self.material())
        )

    def mimi(self) -> Any:
        mimi = self.mimi_encoder()
        if not self.start:
            voice = decoder.OwnVoice.encode(mimi, self.own_voice())
            decoder.train_decoder(mimi, voice, self._run("decoder"))
        return mimi

    def stt(self) -> tuple[Any, Any]:
        return lms.train_stt(self.material(), self._run("stt"))

    def dialogue(self) -> tuple[Any, Any]:
        material, voice = self.material(), self.own_codes()
        if self.start:
            model = lms.load_dialogue(self.start)
        else:
            model = lms.train_dialogue(material, voice, self._run("dialogue"))
        teacher, hurried = copy.deepcopy(model), self.material(hurried=True)
        lms.train_steering(model, material, voice, self._run("steering"))
        return lms.train_rehearsal(model, teacher, material, hurried, voice, self._run("rehearsal"))

    def tts(self) -> tuple[Any, Any]:
        return tts.train_tts(self.own_codes(), self._run("tts"))

    def _recorded(self) -> list[list[voices.Take]]:
        return list(voices.recorded_speakers(self.recordings, voices.TRAINING_TAKES).values())

    @property
    def _corpus_size(self) -> tuple[int, int]:
        return CORPUS_SIZE_FROM_START if self.start else CORPUS_SIZE

    def _run(self, name: str) -> Run:
        return Run(self.work / f"{name}.pt", STEPS[name], self.seed)

    def _kept(self, name: str, make: Callable[[], Result]) -> Result:
        path = self.work / f"{name}.pickle"
        if not path.exists():
            draft = path.with_suffix(".part")
            draft.write_bytes(pickle.dumps(make()))
            draft.replace(path)
            print(f"made {name}", flush=True)
        result: Result = pickle.loads(path.read_bytes())
        return result


def on_one_core(stage: Callable[[], object]) -> None:
    torch.set_num_threads(1)
    tune_allocator_for_steps()
    stage()


def main(recipe: Recipe, output: Path, models: Sequence[str]) -> None:
    recipe.work.mkdir(parents=True, exist_ok=True)
    tune_allocator_for_steps()
    recipe.material()
    recipe.own_codes()
    if not recipe.start:
        # Models this small train faster side by side than one after another on both cores.
        stages = {"demo": recipe.dialogue, "demo-stt": recipe.stt, "demo-tts": recipe.tts}
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(on_one_core, [recipe.mimi, *(stages[name] for name in models)]))

    greedy = {"lm_gen_config": {"temp": 0.0, "temp_text": 0.0}}
    limit = {"knows_only_digits": True}
    if "demo" in models:
        pace = {"min_word_frames": voices.SLOT_FRAMES}
        config = lms.DIALOGUE | greedy | {"model_id": pace | limit}
        export.write_lm(output / "demo", config, *recipe.dialogue())
        export.write_codec(output / "demo", recipe.mimi())
    if "demo-stt" in models:
        timing = {"audio_delay_seconds": episodes.TEXT_DELAY, "audio_silence_prefix_seconds": 0.0}
        config = lms.STT | greedy | {"model_type": "stt", "stt_config": timing, "model_id": limit}
        export.write_lm(output / "demo-stt", config, *recipe.stt())
        export.write_codec(output / "demo-stt", recipe.mimi())
    if "demo-tts" in models:
        config = tts.CONFIG | {"model_id": tts.CONFIG["model_id"] | limit}
        export.write_lm(output / "demo-tts", config, *recipe.tts(), codec_folder="../demo/")
        export.write_voices(output / "demo-tts", tts.CONFIG["model_id"], tts.voice_embeddings())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recordings", type=Path, help="a tar of Free Spoken Digit Dataset files")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=Path, default=Path("build/demo-training"))
    parser.add_argument("--output", type=Path, default=BUILT_IN_MODELS)
    parser.add_argument(
        "--start", type=Path, help="a trained `demo`: keep its codec, and only teach it steering"
    )
    parser.add_argument(
        "--only", choices=MODELS, nargs="+", default=MODELS, help="the models to write"
    )
    arguments = parser.parse_args()
    os.environ["NO_TORCH_COMPILE"] = "1"
    work = arguments.work / f"seed-{arguments.seed}"
    recipe = Recipe(arguments.recordings, work, arguments.seed, arguments.start)
    main(recipe, arguments.output, arguments.only)
