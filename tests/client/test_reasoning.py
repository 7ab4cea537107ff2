import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.reasoning import ReasoningFilter

CASES = {
    "<think>\nHm, 5 < 6.\n</think>We close at six.": "We close at six.",
    "A <Thinking mode='x'>b</think>c</THINKING >d <reasoning>never closed": "A d ",
    "[THINK]a[/THINK]b◁think▷c◁/think▷d": "bd",
    "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b": "b",
    "Use `<think>` or <thinker>, if a < b [th": "Use `<think>` or <thinker>, if a < b [th",
}


@pytest.mark.parametrize(("text", "answer"), CASES.items(), ids=range(len(CASES)))
@given(cuts=st.lists(st.integers(0, 90), max_size=40))
def test_reasoning_is_found_however_the_text_is_cut(text, answer, cuts):
    places, reasoning, parts = [0, *sorted(cuts), len(text) + 90], ReasoningFilter(), []
    for start, end in itertools.pairwise(places):
        parts += reasoning.split(text[start:end], is_last=end == places[-1])
    assert "".join(part for part, _ in parts) == text
    assert "".join(part for part, is_reasoning in parts if not is_reasoning) == answer
