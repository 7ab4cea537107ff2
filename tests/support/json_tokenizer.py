"""The Pocket TTS case with a `tokenizer.json`, as most published variants have."""

import shutil

from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer, models, normalizers

from helpers import POCKET_TTS


def as_json_tokenizer(path):
    pieces = SentencePieceProcessor(str(POCKET_TTS / "tokenizer.model"))
    vocabulary = [(pieces.id_to_piece(n), pieces.get_score(n)) for n in range(320)]
    tokenizer, space = Tokenizer(models.Unigram(vocabulary, 0, True)), "\N{LOWER ONE EIGHTH BLOCK}"
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend(space), normalizers.Replace(" ", space)]
    )
    tokenizer.save(str(path))


def pocket_with_json_tokenizer(folder):
    shutil.copytree(POCKET_TTS, folder, ignore=shutil.ignore_patterns("tokenizer.model"))
    as_json_tokenizer(folder / "tokenizer.json")
    return folder
