"""Tables as Markdown, LaTeX and HTML, in each of which a cell's text stays text; and tables of verdicts."""

import html
import re
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

NOT_MEASURED = "not measured"
HEADINGS = {
    **{f"Bleu_{n}": f"BLEU-{n}" for n in range(1, 5)},
    **{name: name.upper() for name in ("kar", "tpr", "trr", "l2", "rms", "psnr", "ssim")},
    "ROUGE_L": "ROUGE-L",
    "cl_score": "CL_score",
    "similar_kar": "KAR of similar words",
    "precision_anywhere": "Precision, any position",
    "recall_anywhere": "Recall, any position",
}
DIGITS = {"cl_score": ".2f", "l2": ".2f", "rms": ".2f", "ssim": ".3f", "photos": ".0f"}
_LATEX = str.maketrans(
    {
        **{mark: "\\" + mark for mark in "&%$#_{}"},
        **{
            mark: "{" + mark + "}" for mark in "[]*"
        },  # they would be read as part of the row break before them
        **{
            mark: f"${name}$"
            for mark, name in {"×": r"\times", "±": r"\pm", "α": r"\alpha", "−": "-"}.items()
        },
        **{mark: f"${mark}$" for mark in "<>|"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "–": "--",
    }
)


def heading(column: str) -> str:
    """The column `greedy.kar` is headed "KAR, greedy"."""
    reading, name = (
        found.groups("")
        if (found := re.fullmatch(r"(?:([\w-]+)\.)?(\w+)", column))
        else ("", column)
    )
    return HEADINGS.get(name, name[:1].upper() + name[1:]) + f", {reading}" * bool(reading)


def as_text(frame: pd.DataFrame, spec: str = "", missing: str = NOT_MEASURED) -> pd.DataFrame:
    """Numbers and estimates in this format, or else with their measure's digits."""

    def written(column: pd.Series) -> pd.Series:
        digits = spec or DIGITS.get(str(column.name).rpartition(".")[2], ".1f")
        return column.map(
            lambda v: v if isinstance(v, str) else missing if pd.isna(v) else format(v, digits)
        )

    return frame.astype(object).apply(written).astype(object)


def beside(ours: pd.DataFrame, theirs: pd.DataFrame, spec: str = ".2f") -> pd.DataFrame:
    """Each of our lines, and below it the paper's for that row, as text."""
    sides = {
        "ours": as_text(ours),
        "the paper": as_text(theirs[theirs.index.isin(ours.index)], spec, "–"),
    }
    both = pd.concat(sides, names=["source"]).reset_index("source").fillna("")
    return both.sort_index(key=ours.index.get_indexer, kind="stable")


def described(lines: pd.DataFrame) -> str:
    """A sentence that says whose numbers these lines of `results` are, and whether a GPU made any."""
    if lines.empty:
        return "We have no record of these rows."
    runs = lines.drop_duplicates("path")
    cards = " or ".join(sorted(set(runs["hardware.name"][runs.device.str.startswith("cuda")])))
    where = f", run {'partly ' * (runs.device == 'cpu').any().item()}on an {cards}" if cards else ""
    text = f"Ours: {'; '.join(sorted(set('the ' + runs.profile + ' profile on ' + runs['data.name'])))}{where}."
    if (runs["data.name"] == "scenes").any():
        text += " Scores on drawn scenes only show that the code works."
    if runs.groupby("corpus")["data.fingerprint"].nunique().max() > 1:
        text += " The rows were made on different copies of the data, such as yours and ours."
    return text


@dataclass(frozen=True)
class Table:
    """A frame with its index, under a title. A notebook shows a table that is a cell's last value."""

    title: str
    frame: pd.DataFrame
    note: str = ""

    def _grid(self) -> list[list[str]]:
        """The header and the lines. What repeats the line above is left out of the index."""
        index = self.frame.index.to_frame(index=False).astype(str)
        index = index.mask((index == index.shift()).cummin(axis=1), "")
        text = pd.concat([index, as_text(self.frame).reset_index(drop=True)], axis=1)
        return [[heading(str(name)) for name in text.columns], *text.to_numpy().tolist()]

    def markdown(self) -> str:
        def escaped(text: str) -> str:
            return re.sub(r"[\\`*_<>|$&~]|(?<=\])[(\[]", r"\\\g<0>", " ".join(text.split()))

        header, *body = ("| " + " | ".join(map(escaped, line)) + " |" for line in self._grid())
        lines = [
            f"**{escaped(self.title)}**",
            "",
            header,
            "|---" * len(self._grid()[0]) + "|",
            *body,
        ]
        return "\n".join([*lines, "", escaped(self.note)]).strip() + "\n"

    def latex(self) -> str:
        def escaped(text: str) -> str:
            return " ".join(text.split()).translate(_LATEX)

        header, *body = (" & ".join(map(escaped, line)) + r" \\" for line in self._grid())
        lines = [
            r"% Needs \usepackage{booktabs, adjustbox}",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escaped(f'{self.title}. {self.note}')}}}",
            r"\begin{adjustbox}{max width=\linewidth, max totalheight=0.8\textheight}",
            rf"\begin{{tabular}}{{{'l' * len(self._grid()[0])}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            *(r"\end{tabular}", r"\end{adjustbox}", r"\end{table}"),
        ]
        return "\n".join(lines) + "\n"

    def _repr_html_(self) -> str:
        header, *body = self._grid()
        table = pd.DataFrame(body, columns=header).to_html(index=False, border=0)
        table = re.sub(
            r"(\[[-+.\d]+,) (?=[-+.\d]+\])", r"\1&nbsp;", table
        )  # no line breaks inside an interval
        table = re.sub(r"\n *<(t[dh])>", r'<\1 style="text-align:left">', table)
        title, note = html.escape(self.title), html.escape(self.note)
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{title}</b>{table}<p><small>{note}</small></p></div>'

    def __repr__(self) -> str:
        return self.markdown()


def judged(found: pd.DataFrame, holds: pd.Series, fails: pd.Series) -> pd.DataFrame:
    """A claim's `gaps` with its verdict. One comparison against it refutes it; it holds only if all are for it."""
    undecided = NOT_MEASURED if found.gap.isna().all() else "cannot be told"
    return found.assign(
        verdict="does not hold" if fails.any() else "holds" if holds.all() else undecided
    )


def verdicts(claims: Mapping[str, pd.DataFrame], title: str = "Verdicts", note: str = "") -> Table:
    """What `judged` gave, by claim."""
    found = (
        pd.concat(claims, names=["claim"])
        .reset_index()
        .set_index(["claim", "verdict", "comparison"])
    )
    each = found.seeds.map(
        lambda seeds: ", ".join(f"{gap:+.1f}" for gap in seeds) * (len(seeds) > 1), "ignore"
    )
    columns = {
        "Our gap": found.gap.fillna(NOT_MEASURED),
        "In each seed": each,
        "The paper's": found.paper,
    }
    text = as_text(pd.DataFrame(columns), "+.1f", "")
    return Table(title, text.loc[:, (text != "").any()], note)
