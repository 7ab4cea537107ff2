"""What is done to logits before a draw: guidance, the repetition penalty and the padding's bias."""

from typing import NamedTuple

import torch
from torch import Tensor


class TextControls(NamedTuple):
    """The tokens whose logits change [rows, any], and the penalty and the bias of each."""

    tokens: Tensor
    penalties: Tensor
    biases: Tensor

    def apply(self, logits: Tensor) -> Tensor:
        """Changes text logits [rows, vocabulary] in place. A repeated token is changed once."""
        old = logits.gather(1, self.tokens)
        divided = torch.addcdiv(self.biases, old, self.penalties)
        multiplied = torch.addcmul(self.biases, old, self.penalties)
        return logits.scatter_(1, self.tokens, torch.minimum(divided, multiplied))


class Guidance(NamedTuple):
    """Classifier-free guidance. A guided call has two rows, and any other is paired with itself."""

    is_negative: Tensor  # [rows, 1]: 1 for the row with the condition to steer away from
    usual_row: Tensor  # [rows]: of the row's pair
    negative_row: Tensor  # [rows]
    strength: Tensor  # [rows, 1]

    def apply(self, logits: Tensor) -> Tensor:
        """Gives both rows of a pair the same logits, and so the same draw."""
        return torch.lerp(logits[self.negative_row], logits[self.usual_row], self.strength)
