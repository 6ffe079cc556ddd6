"""The two Java programs that come with pycocoevalcap: Stanford's tokeniser and METEOR 1.5.

Its own wrappers write into the install folder, follow the user's locale and wait for ever, so we run the jars here.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired

import psutil
from pycocoevalcap.meteor import meteor
from pycocoevalcap.tokenizer import ptbtokenizer

from veilcap.data.vocabulary import words
from veilcap.support.errors import VeilcapError

SECONDS_TO_START = 30.0
SECONDS_TO_LOAD = 300.0
SECONDS_PER_LINE = 0.1
_PLAIN_LOCALE = (
    "-Duser.language=en",
    "-Duser.country=US",
    "-Dfile.encoding=UTF-8",
    "-Dstdout.encoding=UTF-8",
)


class JavaError(VeilcapError):
    """Java is missing, failed, or did not answer in time."""


def tokenise(captions: Sequence[str]) -> Iterator[str]:
    """Each caption as lower-case Penn Treebank tokens, without punctuation."""
    _ask(["-version"], [])  # macOS has a `java` that only says that there is no Java
    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    # The tokeniser would take all from a stray "<" to a ">" in a later caption as one tag.
    lines = [re.sub(r"<(?!\w+>)", " < ", " ".join(caption.split())) for caption in captions]
    answers = _ask(
        ["-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"],
        lines,
    )
    for caption, answer in zip(captions, answers, strict=True):
        # It drops the letters and marks of some scripts, such as Kannada's and Khmer's. Those get our own words.
        whole = all(
            each.isascii() or each.isnumeric() or each in answer for each in "".join(words(caption))
        )
        tokens = answer.rstrip().split(" ") if whole else words(caption)
        yield " ".join(token for token in tokens if token not in ptbtokenizer.PUNCTUATIONS)


def meteor_statistics(
    candidates: Sequence[str], references: Sequence[Sequence[str]]
) -> list[list[float]]:
    """METEOR's 23 counts for each tokenised candidate, against the reference that suits it best."""
    lines = [
        " ||| ".join(
            ["SCORE", *(text.replace("|", " ").strip() or "." for text in (*truths, candidate))]
        )
        for candidate, truths in zip(candidates, references, strict=True)
    ]
    jar = Path(meteor.__file__).with_name(meteor.METEOR_JAR)
    answers = _ask(["-Xmx2G", "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"], lines)
    return [[float(number) for number in answer.split()] for answer in answers]


def _ask(arguments: Sequence[str], lines: Sequence[str]) -> list[str]:
    """Java's answer to each line."""
    seconds = SECONDS_TO_LOAD + SECONDS_PER_LINE * len(lines) if lines else SECONDS_TO_START
    try:
        with Popen(
            ["java", *_PLAIN_LOCALE, *arguments], stdin=PIPE, stdout=PIPE, stderr=PIPE
        ) as child:
            try:
                output, complaint = child.communicate(
                    "".join(f"{line}\n" for line in lines).encode(), seconds
                )
            finally:
                with suppress(psutil.Error):  # `java` may be a script that started the real one
                    for process in (
                        psutil.Process(child.pid).children(recursive=True)
                        if child.poll() is None
                        else ()
                    ):
                        process.kill()
                child.kill()
    except OSError:
        raise JavaError("Java is not installed") from None
    except TimeoutExpired:
        raise JavaError(f"Java did not answer in {seconds:.0f} s") from None
    answers = [line.decode(errors="replace") for line in output.splitlines()]
    if child.returncode or (lines and len(answers) != len(lines)):
        raise JavaError(
            f"Java failed ({' '.join((complaint or output).decode(errors='replace').split())[:160]})"
        )
    return answers
