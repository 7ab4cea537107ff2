"""Word, turn and marker rules, on scripted token sequences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon import Chunk, InvalidInput, Marker, TurnEnd, TurnRule, Word
from antiphon.transcription.transcriber import Transcriber
from antiphon.v1.lm_pb2 import LmServiceGetInfoResponse

TIMING = {"delay_seconds": 0.48, "flush_frames": 6, "padding_token": 3, "boundary_token": 0}
LEAD = ". " * 6  # the delay, so that the next token stands for time 0


def transcriber(turns=None, heads=4):
    lm = LmServiceGetInfoResponse(model="m", transcription=TIMING, pause_heads=heads)
    return Transcriber.for_model(lm, turns)


def play(script, pauses="", subject=None, head=2):
    """Gives each event with the frame that brought it out, or None if the end of the audio did.

    A script has "." for padding, "|" for a boundary, and pieces with "_" for a space. `pauses` has
    a digit for each frame: the chosen head's probability, in tenths.
    """
    subject, events = subject or transcriber(), []
    for frame, piece in enumerate(script.split()):
        token = {".": 3, "|": 0}.get(piece, 100)
        text = piece.replace("_", " ").replace("~", "") if token == 100 else ""
        pause = np.zeros(4, dtype=np.float32)
        pause[head] = int(pauses[frame : frame + 1] or 0) / 10
        chunk = Chunk(frame, np.zeros(0), text, token, np.zeros(0), pause)
        events += [(frame, event) for event in subject.push(chunk)]
    return events + [(None, event) for event in subject.finish()]


def events(*arguments, **options):
    return [event for _, event in play(*arguments, **options)]


def outline(*arguments, **options):
    return [getattr(e, "text", "END") for e in events(*arguments, **options)]


def test_a_word_runs_from_the_frame_after_its_boundary_to_the_next_boundary():
    assert play(LEAD + ". | _hel lo . | _world .") == [
        (11, Word("hello", 0.16, 0.4)),
        (None, Word("world", 0.48, 0.64)),
    ]


def test_padding_after_a_boundary_does_not_move_the_start():
    assert events(LEAD + "| . . _late |") == [Word("late", 0.08, 0.32)]


def test_a_word_before_a_pause_does_not_wait_for_the_next_word():
    assert play(LEAD + "| _yes" + " ." * 50 + " | _no")[0] == (11, Word("yes", 0.08, 0.4))


def test_words_that_share_a_boundary_take_a_frame_for_each_token():
    assert events(LEAD + "| _in _the _e nd . |") == [
        Word("in", 0.08, 0.16),
        Word("the", 0.16, 0.24),
        Word("end", 0.24, 0.48),
    ]


def test_pieces_join_across_padding_and_unfinished_characters():
    assert outline(LEAD + "| _well . , | _ ~ é t ~ é | | _ |") == ["well,", "été"]


def test_words_inside_the_delay_are_kept_at_time_zero():
    assert events("| _hi |") == [Word("hi", 0, 0)]


def test_times_are_right_after_an_hour():
    (word,) = events(LEAD + ". " * 44_999 + "| _late |")
    assert word == Word("late", 3600, 3600.08)


def test_supplied_silence_is_taken_off_the_clock():
    subject = transcriber()
    subject.leave_out(0.3, 0.8)
    subject.leave_out(1.0, np.inf)
    script = LEAD + "| _a . . . . . . . . | _b . . | _c"
    assert events(script, subject=subject) == [
        Word("a", 0.08, 0.3),
        Word("b", 0.38, 0.5),
        Word("c", 0.5, 0.5),
    ]


@given(st.lists(st.sampled_from([".", ".", "|", "_a", "b", "_", "~", "c_d"])), st.text("09"))
def test_any_script_keeps_its_text_and_its_order(pieces, pauses):
    result = events(" ".join(pieces), pauses)
    words = [event for event in result if isinstance(event, Word)]
    assert "".join(w.text for w in words) == "".join(filter(str.isalpha, "".join(pieces)))
    times = [t for e in result for t in ((e.start, e.end) if e in words else ())]
    assert times == sorted(times)
    for before, event in zip([None, *result], result, strict=False):
        assert isinstance(event, Word) or isinstance(before, Word)


ONE_WORD = LEAD + "| _one" + " ." * 40


def test_a_turn_ends_once_and_after_its_delayed_last_word():
    # The pause starts at frame 4, before the text of the word at frame 1 has come.
    assert play(ONE_WORD, "0000" + "9" * 44) == [
        (11, Word("one", 0.08, 0.4)),
        (11, TurnEnd(0.4)),
    ]


def test_no_turn_ends_before_the_first_word():
    assert events(". " * 40, "9" * 40) == []
    script = ". " * 20 + ONE_WORD
    assert outline(script, "9" * 20 + "0" * 6 + "9" * 40) == ["one", "END"]
    assert outline(script, "9" * 20 + "0" * 46) == ["one"]


def test_a_word_too_short_to_lower_the_probability_still_ends_its_turn():
    assert outline(". " * 20 + ONE_WORD, "9" * 68) == ["one", "END"]


@pytest.mark.parametrize("hold", [0, 0.08, 0.24])
def test_a_one_frame_spike_never_ends_a_turn(hold):
    assert outline(ONE_WORD, "90" * 24, transcriber(TurnRule(hold=hold))) == ["one"]


def test_a_wavering_pause_ends_its_turn_once():
    assert outline(ONE_WORD, "0000" + "99990" * 8) == ["one", "END"]


def test_a_word_that_trails_into_the_pause_starts_no_second_turn():
    script = LEAD + "| _one" + " ." * 10 + " | _two" + " ." * 30
    assert outline(script, "0000" + "9" * 46) == ["one", "END", "two"]


def test_each_turn_ends():
    pauses = "0000" + "9" * 44
    assert outline(f"{ONE_WORD} {ONE_WORD}", pauses * 2) == ["one", "END", "one", "END"]


@pytest.mark.parametrize(
    ("rule", "head", "pauses", "ends"),
    [
        (TurnRule(head=0), 0, "999", True),
        (TurnRule(head=0), 2, "999", False),
        (TurnRule(threshold=0.75), 2, "777", False),
        (TurnRule(threshold=0.75), 2, "888", True),
        (TurnRule(hold=0.56), 2, "9" * 6, False),
        (TurnRule(hold=0.56), 2, "9" * 7, True),
        (False, 2, "9" * 9, False),
    ],
)
def test_the_head_threshold_and_hold_can_be_set(rule, head, pauses, ends):
    assert outline(ONE_WORD, "0" * 9 + pauses, transcriber(rule), head) == ["one"] + ["END"] * ends


def test_turns_need_heads_only_when_asked_for():
    assert outline(ONE_WORD, "9" * 48, transcriber(heads=0)) == ["one"]
    for asked in (True, TurnRule()):
        with pytest.raises(InvalidInput, match="no pause heads"):
            transcriber(asked, heads=0)
    with pytest.raises(InvalidInput, match="heads 0 to 3, not 4"):
        transcriber(TurnRule(head=4))


@pytest.mark.parametrize("wrong", [{"head": -1}, {"threshold": 50}, {"hold": float("nan")}])
def test_a_wrong_rule_is_refused(wrong):
    with pytest.raises(InvalidInput):
        TurnRule(**wrong)


def with_markers(*seconds):
    subject = transcriber()
    for number, heard in enumerate(seconds):
        subject.expect(Marker(number), heard)
    return subject


def test_markers_come_back_in_order_as_the_text_passes_them():
    script = LEAD + "| _one | . . . | _two |" + " ." * 10
    assert play(script, subject=with_markers(0, 0.3, 0.3, 1.0)) == [
        (5, Marker(0)),
        (8, Word("one", 0.08, 0.16)),
        (9, Marker(1)),
        (9, Marker(2)),
        (14, Word("two", 0.56, 0.64)),
        (18, Marker(3)),
    ]


def test_a_marker_inside_a_word_waits_for_the_whole_word():
    result = play(LEAD + "| _un be liev able | _next", subject=with_markers(0.2))
    assert result[:2] == [(11, Word("unbelievable", 0.08, 0.4)), (11, Marker(0))]


def test_a_word_without_end_cannot_hold_a_marker_past_the_frames_promised():
    subject = with_markers(0.2)
    promised = subject.frames_for_markers
    assert (promised - 1, Marker(0)) in play(LEAD + "| _a" + " a" * 50, subject=subject)
    assert subject.frames_for_markers == 0
