"""What is read aloud for a text, whatever the model."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antiphon import InvalidInput
from antiphon.v1.speech_pb2 import SpeakConfig
from antiphon_lm.families.kyutai_tts.text import TurnReader
from antiphon_lm.spoken_text import Reading, Splitter, TextReader
from antiphon_runtime.languages import Language, language_named_in

ENGLISH, CZECH = Reading(Language("en")), Reading(Language("cs"))
AS_WRITTEN = Reading(Language("en"), clean=False, spell_numbers=False)
DIGITS_KEPT = Reading(Language("en"), spell_numbers=False)


def split(parts, reading=ENGLISH, limit=600):
    """Reads as far as it can after each part."""
    reader, splitter = TextReader(reading), Splitter(lambda text: len(text) <= limit)
    pieces, sources = [], ""
    for part in [*parts, None]:
        reader.close() if part is None else reader.add(part)
        for phrase in iter(reader.take, None):
            pieces += splitter.push(phrase)
            sources += phrase.source
    assert reader.is_done
    assert sources == "".join(parts)
    return [*pieces, *splitter.finish()]


def said(text, reading=ENGLISH, limit=600):
    pieces = [piece.text or piece.pause for piece in split([text], reading, limit)]
    assert [piece.text or piece.pause for piece in split(text, reading, limit)] == pieces
    return pieces


@pytest.mark.parametrize(
    "pieces",
    [
        ["It is 98.6 or 1,000.", "Ask Dr. Smith, e.g. at example.com!", "Why?"],
        ['He said "stop."', "(Then J. K. left.)", "So did I.", "It was 1999.", "Well…", "fine"],
        ["1. Buy milk.", "2. Go home."],
        ["... and so on."],
        ["No.", "It is No. 5, and 6 ft. tall.", "It weighs 5 lb.", "See a.io.", "Bye"],
        ["यह अच्छा है।", "ठीक है॥", "هل أنت بخير؟", "Oui !", "Non"],
        ["A clause of some length comes first, and then another,", "which makes it all too long."],
        ["one two three four five six seven eight nine ten eleven", "Dr. Smith"],
    ],
)
def test_where_text_is_cut(pieces):
    assert said(" ".join(pieces), AS_WRITTEN, limit=60) == pieces


def test_sentences_end_without_a_space_in_chinese_and_hindi():
    pieces = ["你好\N{FULLWIDTH COMMA}世界。", "「再见。」", "यह है।", "ठीक"]
    assert said("".join(pieces), Reading(Language("zh"))) == pieces


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("## Plan\n- **Buy** milk\n- See [docs](https://a.io/x) 😊", "Plan.|Buy milk.|See docs."),
        ("Title\r\n\r\nOne\nline", "Title.|One line"),
        ("Title\n=====\nText\n\n---\n### Next ###\n***Done!***", "Title.|Text.|Next.|Done!"),
        ("**Summary**\nWell done 🎉\nSteps:\nGo", "Summary.|Well done.|Steps:|Go"),
        ("1. One\n   - in *it*\n     and on\n   - [x] Done\n   - [ ] Not\n2) **Two**\n   More\nEnd",
         "1. One.|in it and on.|Done.|Not.|2. Two.|More.|End"),
        ("He was then\n42. Old!", "He was then 42.|Old!"),
        ("> Be\n> brief\n>\n> Or not", "Be brief.|Or not"),
        ("| Name | Price |\n|:--|--:|\n| Milk | $2 |\n| Eggs | - |\nOK",
         "Name, Price.|Milk, $2.|Eggs.|OK"),
        ("| Fast | ✅ |\n| Free | ❌ |", "Fast, yes.|Free, no."),
        (r"$$\frac{1}{2} \times CO₂$$", "1 over 2 times CO 2"),
        ("Cafe\u0301, 9㎡", "Café, 9m2"),
        ("a | b\n--- | ---\n|c|d|", "a, b.|c, d."),
        ("Run `a_b *c*`:\n```py\n# add\n- x = 1\n```\n- Done", "Run a b *c*:|add.|- x = 1.|Done."),
        ("````\n```\n# a\n````\n~~~\nb\n~~~", "a.|b."),
        ('![A cat](c.png "My cat") and [a wiki](http://w.org/a_(b)).', "A cat and a wiki."),
        ("See [it][1], here[^2] [3].\n\n[1]: http://a.io\n[^2]: A note", "See it, here.|A note"),
        ("At <https://www.a.io/x/?q=1#y>, or http://b.io/" + "x" * 50 + ".", "At a.io/x, or b.io."),
        ('<p>A <b>b</b> <a href="x y">c</a><!-- not this --></p>d<br>e &amp; f', "A b c.|d.|e & f"),
        (r"~~Old~~ __new__ snake_case \*a\* 2*3 <name> if a <b and c",
         "Old new snake case a 2*3 name if a b and c"),
        ("\x1b[1;31m# Red\x1b[0m\nal\0ert \x1b]0;a title\x07no\u200bw\x1b[K", "Red.|alert now"),
        ("Hi 👨‍👩‍👧! 🇨🇦 1️⃣ ok 👍🏽. :smile: :) \U0001d401ig", "Hi!|1 ok.|Big"),
        ("بی\u200cشک", "بی\u200cشک"),
    ],
)  # fmt: skip
def test_markup_is_not_read(text, pieces):
    assert said(text, DIGITS_KEPT) == pieces.split("|")


WORDS = """
98.6 and 1,000. | ninety-eight point six and one thousand.
-4, +3, 007, 10 000, 1,00,000 | minus four, plus three, zero zero seven, ten thousand, one hundred thousand
12% or .5 % | twelve percent or zero point five percent
1999, 2005, 2026, 1500 people | nineteen ninety-nine, two thousand five, twenty twenty-six, one thousand five hundred people
the 1990s, '80s, after 30s | the nineteen nineties, eighties, after thirty seconds
the 21st, 2nd, 103rd | the twenty-first, second, one hundred third
$1,234.50 | one thousand two hundred thirty-four dollars and fifty cents
£1, €0.01, $2.5 million | one pound, one cent, two point five million dollars
$5M, $2.5k, £1.2bn | five million dollars, two point five thousand dollars, one point two billion pounds
-$5, 5,50 €, USD 3, ¥500 | minus five dollars, five euros and fifty cents, three US dollars, five hundred yen
$5-10 or $5-$9/month | five to ten dollars or five dollars to nine dollars per month
10k, 2.5M, 4K, seat 12B | ten thousand, two point five million, four K, seat twelve B
416-555-1234 | four one six, five five five, one two three four
(416) 555-1234. | four one six, five five five, one two three four.
+44 20 7946 0958 | plus four four, two zero, seven nine four six, zero nine five eight
555-1234 ext. 204 | five five five, one two three four extension two zero four
Your code is 4821; call 911 | Your code is four eight two one; call nine one one
3:05, 10:00, 14:00 | three oh five, ten o'clock, fourteen hundred
9:30PM, 9am, 12:00 p.m. | nine thirty PM, nine AM, twelve PM.
9 a.m. - 5 p.m. on Monday | nine AM to five PM on Monday
1:05:30 or 1h30m | one hour, five minutes and thirty seconds or one hour and thirty minutes
2024-03-05T14:30:00Z | March fifth, twenty twenty-four at fourteen thirty UTC
3/5/2024, 25/12/99 | March fifth, twenty twenty-four, December twenty-fifth, ninety-nine
Mar. 3rd, 2001 or June 3-5 | March third, two thousand one or June third to fifth
on the 3rd of May, 5 Jan 2020 | on the third of May, the fifth of January, twenty twenty
Tue, Dec 1 in CA 90210, N/A km/h | Tuesday, December first in CA nine zero two one zero, not applicable kilometers per hour
Mon-Fri, in Sept 2024 | Monday to Friday, in September twenty twenty-four
pages 3-5, 1999-2005, 500-1000 | pages three to five, nineteen ninety-nine to two thousand five, five hundred to one thousand
1 kg, 5-10km/h, 16GB | one kilogram, five to ten kilometers per hour, sixteen gigabytes
-5 °C, 100 m², 9.8 m/s² | minus five degrees Celsius, one hundred square meters, nine point eight meters per second squared
5 in a row, a 5-km run, 5'11" | five in a row, a five kilometer run, five foot eleven
1/2, 2/3, 1 1/2 tsp, 2¾ | one half, two thirds, one and a half teaspoons, two and three quarters
24/7, 8/10, 120/80, 16:9 | twenty-four seven, eight out of ten, one hundred twenty over eighty, sixteen to nine
10 - 3 = 7, 3 * 4, 2^8, 3x, 2x4 | ten minus three equals seven, three times four, two to the power of eight, three times, two by four
v1.2.3, Python 3.11 | version one point two point three, Python three point eleven
10.0.0.1, mp3, COVID-19 | ten dot zero dot zero dot one, mp three, COVID nineteen
#1, No. 5, World War II, ~5 | number one, number five, World War two, about five
C++ & C#, R&D | C plus plus and C sharp, R and D
jo.a_1@mail.example.com. | jo dot a underscore one at mail dot example dot com.
https://www.a.io/docs?x=1, main.py | a dot io slash docs, main dot py
Dr. Lee's well-known "plan" (e.g. this) may work. | Dr. Lee's well-known "plan" (e.g. this) may work.
"""  # noqa: E501


@pytest.mark.parametrize("row", WORDS.strip().splitlines(), ids=lambda row: row.split(" | ")[0])
def test_english_is_put_into_words(row):
    text, words = row.split(" | ")
    assert said(text) == [words]


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("<think>\nIt is $5.\n\n- So\n</think>\n\nWe close at six.", "We close at six."),
        ("Yes.<THINKING>a</THINKING>No\x1f[THINK]b[/THINK]way. <think>Open", "Yes.|No way."),
        ("Use `<think>` tags.", "Use think tags."),
        ('<?xml version="1.0" encoding="UTF-8"?>\n<speak version="1.1" xml:lang="en">\n  <p>'
         '<s>Thanks for calling</s><s xml:lang="en">Please <emphasis>hold</emphasis></s></p>'
         "</speak>",
         "Thanks for calling.|Please hold."),
        ("<s>One</s><s>Two</s> It was <s>red</s> blue", "One.|Two.|It was red blue"),
        ('Ask <sub alias="the Web &amp; co">W W W</sub> about H<sub>2</sub>O, '
         "<say-as interpret-as='digits'>2048</say-as>.",
         "Ask the Web and co about H two O, two zero four eight."),
        ('<say-as interpret-as="characters">ab1</say-as>, '
         '<say-as interpret-as="ordinal">3</say-as>,'
         ' <say-as interpret-as="cardinal">1999</say-as><audio src="a"><desc>A bell</desc></audio>',
         "A B one, third, one thousand nine hundred ninety-nine"),
        ('<say-as format="dmy" interpret-as="date">01/02/2024</say-as>',
         "February first, twenty twenty-four"),
        ("Solve $3x - 4 = 11$ to get $x = 5$.",
         "Solve three x minus four equals eleven to get x equals five."),
        (r"So $f(x) = \dfrac{\alpha}{2} \leq y_1^2$ and \(\sqrt{2m}\), or $5$.",
         "So f of x equals alpha over two at most y sub one squared and the square root of two m, "
         "or five."),
        ("Then\n$$\n\\sum_{i=1}^{n} e^{2i}\n$$\nholds",
         "Then the sum from i equals one to n e to the power of two i holds"),
        ("It is $5 or $6, $5-$9, $3 ($4) and 7$. Then $x$ is $2.",
         "It is five dollars or six dollars, five dollars to nine dollars, three dollars "
         "(four dollars) and seven dollars.|Then x is two dollars."),
        ('$5 to 6$, or $7<mark name="a"/>', "five dollars to six dollars, or seven dollars"),
        ("To post-\npone the mem\xad\r\n  bers' well-\nknown, Anglo-\nSaxon "
         "pre-\nand post-war VO-\nTE",
         "To postpone the members' well-known, Anglo-Saxon pre- and post-war VOTE"),
        ("of\u200cfice com\ufffemit\x02tee \ufb01ne\u2010tuned", "office committee fine-tuned"),
        ("From 9a.m. until 5:30P.M. on weekdays.",
         "From nine AM until five thirty PM on weekdays."),
        ("Queen Elizabeth II saw World War II. Chapter IV covers Henry VIII.",
         "Queen Elizabeth the second saw World War two.|Chapter four covers Henry the eighth."),
        ("Louis XIV's heir, King Zog I, and Pope John Paul II. Charles I was not.",
         "Louis the fourteenth's heir, King Zog the first, and Pope John Paul the second.|"
         "Charles the first was not."),
        ("I told Mary I was Malcolm X, and John V. Smith, the Henry I know",
         "I told Mary I was Malcolm X, and John V. Smith, the Henry I know"),
    ],
)  # fmt: skip
def test_what_chat_models_and_documents_write(text, pieces):
    assert said(text) == pieces.split("|")


@pytest.mark.parametrize("rest", ["<think>Secret. More. ", "It is $5. ", "It is $5 for one. "])
def test_neither_an_open_block_nor_a_price_holds_a_sentence_back(rest):
    reader = TextReader(ENGLISH)
    reader.add(f"Hi.{' ' * rest[0].isalpha()}{rest}")
    ends = [phrase.text for phrase in iter(reader.take, None) if phrase.ends_sentence]
    assert len(ends) == 1 + ("$" in rest)
    reader.flush()
    assert not any(phrase.text for phrase in iter(reader.take, None))


def test_a_turn_in_reasoning_changes_no_speaker():
    text = "<think>A<turn/>secret</think>Hi<turn/>there"
    for parts in ([text], list(text)):
        reader = TurnReader(SpeakConfig(), "en")
        lines = [line for part in [*parts, ""] for line in reader.read(part, is_last=not part)]
        assert [(line.speaker, *line.words) for line in lines] == [(0, "Hi"), (1, "there")]


@given(st.integers(10**18 - 100, 10**18 + 1) | st.integers(1, 10**20))
def test_a_number_of_any_size_has_words(number):
    cardinal, ordinal = (" ".join(said(f"{number:,}{end}")) for end in ("", "th"))
    assert not any(map(str.isdigit, cardinal + ordinal))
    assert cardinal != ordinal
    assert cardinal.split()[:-1] == ordinal.split()[:-1]


def test_english_words_are_only_for_english():
    assert said("**Stojí** to 25 korun & 3. května.", CZECH) == ["Stojí to 25 korun & 3. května."]
    assert said("1/2/2024", Reading(Language.parse("en-GB")))[0].startswith("February first")
    assert Language.parse("English") == Language.parse("EN") == Language("en")
    with pytest.raises(InvalidInput, match="unknown language 'Elvish'"):
        Language.parse("Elvish")
    assert Language.parse("Icelandic") == Language("is")
    names = ("pocket-tts-latin-american-spanish", "english-to-czech", "pocket-tts-farsi", "final")
    assert [*map(language_named_in, names)] == ["es", "cs", "fa", ""]


def test_breaks_and_texts_with_nothing_to_say_are_silences():
    text = 'A <break time="1.5s"/> b.<break time="500ms" />C <break time="99s"/>'
    assert said(text) == said(text, AS_WRITTEN) == ["A", 1.5, "b.", 0.5, "C", 10]
    assert said("...") == said("😊\n") == said("\0") == said("** ---") == [0.32]
    assert said(" \n") == []


def test_a_long_sentence_is_not_cut_inside_an_amount():
    assert said("It ran for about 15 km today", limit=25) == [
        "It ran for about",
        "fifteen kilometers today",
    ]


def test_a_word_is_given_out_as_soon_as_the_next_is_whole():
    reader = TextReader(ENGLISH)
    reader.add("Hello there. **It** is $5 mil")
    assert [phrase.text for phrase in iter(reader.take, None)] == ["Hello", "there.", "It", "is"]


@pytest.mark.parametrize(
    ("whole", "unfinished"),
    [("Done.", "It is 3."), ("Done!😊", "Ask Dr."), ("- Milk\n", "Milk\n"), ("A<break/>", "A<br")],
)
def test_what_a_stall_may_end(whole, unfinished):
    for text in (whole, unfinished):
        reader = TextReader(ENGLISH)
        reader.add(text)
        list(iter(reader.take, None))
        assert reader.may_end_sentence == (text == whole)


FRAGMENTS = [
    *'ab15.,!é\n"#*_`|-$%/:<>[]()。😊\0½', " ", " ", " ", "\r\n", "\n\n", "\n- ", "\n1. ", "```",
    "Dr.", "No.", "word", "March ", " km", "2024", "555-", "pm", "the ", "](", "<b", ' x="',
    "<!--", "-->", "\x1b[1m", "\x1b]", "<br>", '<break time="1s"/>', "https://a.io",
    "<think>", "</think>", "\x1f", "$x ", "$$", "\\(", "\\)", "\\frac", "^{", "a-\n", "<s>", "</s>",
    '<sub alias="a b">', "</sub>", "King ", "Henry ", "I ", "x" * 30, "y" * 1990,
]  # fmt: skip
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=50).map("".join)


@settings(max_examples=200)
@given(texts, st.sampled_from([ENGLISH, CZECH, AS_WRITTEN]), st.integers(20, 80), st.randoms())
def test_how_the_text_is_cut_changes_nothing(text, reading, limit, random):
    cuts = sorted(random.choices(range(len(text) + 1), k=min(len(text), 100)))
    parts = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    whole, gradual = split([text], reading, limit), split(parts, reading, limit)
    assert [(p.text, p.pause) for p in whole] == [(p.text, p.pause) for p in gradual]
    assert [p.source.rstrip() for p in whole] == [p.source.rstrip() for p in gradual]
    assert text.startswith("".join(piece.source for piece in gradual))
    assert all(len(piece.text) <= limit for piece in whole)


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"0123456789.,:$%-/+x' ½²", "th", "s", "km", "am", "May "])))
def test_no_digit_is_left_and_no_number_is_an_error(parts):
    spoken = "".join(piece.text for piece in split(["".join(parts)]))
    assert not set(spoken) & set("0123456789")


@pytest.mark.timeout(60)  # each would take minutes if its work were quadratic
@pytest.mark.parametrize(
    "unit", [" ", "x", "1,", "* ", "](", "<!-- a b ", "a.", "\x1b]", "$x ", "a-\n"]
)
def test_the_longest_texts_are_read_in_small_steps(unit):
    text, reader = unit * (50_000 // len(unit)), TextReader(ENGLISH)
    reader.add(text)
    reader.close()
    phrases = list(iter(reader.take, None))
    assert "".join(phrase.source for phrase in phrases) == text
    assert len(phrases) >= len(text.split()) / 40
