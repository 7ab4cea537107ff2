"""Finds a variant's files in Kyutai's two repositories on the hub."""

import logging

from antiphon_lm.families.pocket.checkpoint.detection import WEIGHTS
from antiphon_lm.families.pocket.checkpoint.pins import Pins, pins_of
from antiphon_lm.families.pocket.checkpoint.variants import Variant
from antiphon_runtime.checkpoint.hub_errors import Failure, HubError
from antiphon_runtime.checkpoint.repository import File, HubRepository

GATED, UNGATED = "kyutai/pocket-tts", "kyutai/pocket-tts-without-voice-cloning"

log = logging.getLogger(__name__)


class Published:
    """A variant as Kyutai publishes it: each file at its pinned commit, or all at one revision."""

    def __init__(self, variant: Variant, revision: str | None) -> None:
        self._pins = Pins(*[revision] * len(Pins._fields)) if revision else pins_of(variant)
        self._weights = f"languages/{variant.name}/{WEIGHTS}"
        self._is_pinned = not revision

    def weights(self, repository: str) -> File:
        """The weights in this repository, or the ungated ones if the gated cannot be had.

        Both services must choose alike, so a passing fault of the hub is no reason to fall back.
        """
        ungated = HubRepository(UNGATED, self._pins.ungated_weights).file(self._weights)
        if repository == UNGATED:
            ungated.exists()  # which refuses a wrong revision
            return ungated
        gated = HubRepository(GATED, self._pins.gated_weights)
        try:
            gated.check(self._weights)
        except HubError as error:
            is_all_at_hand = error.failure is Failure.OFFLINE and ungated.is_local()
            if error.failure is not Failure.DENIED and not is_all_at_hand:
                raise
            log.warning("using %s, which cannot clone voices, because %s", UNGATED, error)
            return self.weights(UNGATED)
        return gated.file(self._weights)

    def tokenizers(self) -> HubRepository:
        return self._extras(self._pins.tokenizer)

    def voices(self) -> HubRepository:
        return self._extras(self._pins.voices)

    def _extras(self, revision: str) -> HubRepository:
        """The ungated repository, unless the revision is a commit of the gated one."""
        ungated = HubRepository(UNGATED, revision)
        try:
            if not self._is_pinned:
                ungated.has(self._weights)
        except HubError as error:
            if error.failure not in (Failure.NO_REVISION, Failure.OFFLINE):
                raise
            return HubRepository(GATED, revision)
        return ungated
