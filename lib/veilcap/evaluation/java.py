"""The two Java programs that come with pycocoevalcap: Stanford's tokeniser and METEOR 1.5.

Its own wrappers write into the install folder, follow the user's locale and wait for ever, so we
run the jars here.
"""

import re
from collections.abc import Sequence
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


def tokenise(captions: Sequence[str]) -> list[str]:
    """Each caption as lower-case Penn Treebank tokens, without punctuation."""
    _ask(["-version"], [])  # macOS has a `java` that only says that there is no Java
    lines = []
    for caption in captions:
        line = " ".join(caption.split())
        # The tokeniser would take all from a stray "<" to a ">" in a later caption as one tag.
        lines.append(re.sub(r"<(?!\w+>)", " < ", line))
    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    program = "edu.stanford.nlp.process.PTBTokenizer"
    answers = _ask(["-cp", str(jar), program, "-preserveLines", "-lowerCase"], lines)

    tokenised = []
    for caption, answer in zip(captions, answers, strict=True):
        tokens = words(caption) if _lost_letters(caption, answer) else answer.rstrip().split(" ")
        kept = [token for token in tokens if token not in ptbtokenizer.PUNCTUATIONS]
        tokenised.append(" ".join(kept))
    return tokenised


def _lost_letters(caption: str, answer: str) -> bool:
    """The tokeniser drops the letters and marks of some scripts, such as Kannada's and Khmer's."""
    for character in "".join(words(caption)):
        if not (character.isascii() or character.isnumeric() or character in answer):
            return True
    return False


def meteor_statistics(
    candidates: Sequence[str], references: Sequence[Sequence[str]]
) -> list[list[float]]:
    """METEOR's 23 counts for each tokenised candidate, against the reference that suits it best."""
    lines = []
    for candidate, truths in zip(candidates, references, strict=True):
        # Bars separate the fields, and no field may be empty.
        fields = [text.replace("|", " ").strip() or "." for text in (*truths, candidate)]
        lines.append(" ||| ".join(["SCORE", *fields]))
    jar = Path(meteor.__file__).with_name(meteor.METEOR_JAR)
    answers = _ask(["-Xmx2G", "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"], lines)
    return [list(map(float, answer.split())) for answer in answers]


def _ask(arguments: Sequence[str], lines: Sequence[str]) -> list[str]:
    """Java's answer to each line."""
    seconds = SECONDS_TO_LOAD + SECONDS_PER_LINE * len(lines) if lines else SECONDS_TO_START
    command = ["java", *_PLAIN_LOCALE, *arguments]
    questions = "".join(f"{line}\n" for line in lines).encode()
    try:
        with Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE) as child:
            try:
                output, complaint = child.communicate(questions, seconds)
            finally:
                _end(child)
    except OSError:
        raise JavaError("Java is not installed") from None
    except TimeoutExpired:
        raise JavaError(f"Java did not answer in {seconds:.0f} s") from None

    answers = [line.decode(errors="replace") for line in output.splitlines()]
    if child.returncode != 0 or (lines and len(answers) != len(lines)):
        message = (complaint or output).decode(errors="replace")
        one_line = " ".join(message.split())
        raise JavaError(f"Java failed ({one_line[:160]})")
    return answers


def _end(child: Popen[bytes]) -> None:
    """End it with its own children, since `java` may be a script that started the real one."""
    if child.poll() is not None:
        return
    with suppress(psutil.Error):
        for process in psutil.Process(child.pid).children(recursive=True):
            process.kill()
    child.kill()
