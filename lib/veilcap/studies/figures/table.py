"""A finished table of text, written as Markdown, LaTeX or HTML. Whatever a cell holds stays text in all three."""

import html
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

NOT_MEASURED = "not measured"
_LATEX = str.maketrans(
    {
        **{mark: "\\" + mark for mark in "&%$#_{}"},
        **{mark: "{" + mark + "}" for mark in "[]*"},  # they would be read as part of the row break before them
        **{mark: f"${name}$" for mark, name in {"×": r"\times", "±": r"\pm", "α": r"\alpha", "−": "-"}.items()},
        **{mark: f"${mark}$" for mark in "<>|"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "–": "--",
    }
)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_<>|$&~]|(?<=\])[(\[]", r"\\\g<0>", " ".join(text.split()))


def latex_text(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)


def _html_cell(text: str) -> str:
    """A narrow column may break a line before an interval, but not inside it."""
    return re.sub(r"(\[[-+.\d]+,) (?=[-+.\d]+\])", r"\1&nbsp;", html.escape(text))


@dataclass(frozen=True)
class Table:
    """Each row maps column names to text. A notebook shows a table that is a cell's last value."""

    title: str
    rows: Iterable[Mapping[str, str]]
    note: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", tuple(self.rows))

    def _grid(self) -> list[list[str]]:
        """The header and the rows. A column stands where the widest row has it."""
        columns = list(dict.fromkeys(name for row in sorted(self.rows, key=len, reverse=True) for name in row))
        if not columns:
            return [["Rows"], ["none"]]
        return [columns, *([row.get(name, "") for name in columns] for row in self.rows)]

    def markdown(self) -> str:
        header, *body = ("| " + " | ".join(map(markdown_text, row)) + " |" for row in self._grid())
        lines = [f"**{markdown_text(self.title)}**", "", header, "|---" * len(self._grid()[0]) + "|", *body]
        return "\n".join([*lines, "", markdown_text(self.note)]).strip() + "\n"

    def latex(self) -> str:
        header, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in self._grid())
        lines = [
            r"% Needs \usepackage{booktabs, adjustbox}",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{latex_text(f'{self.title}. {self.note}')}}}",
            r"\begin{adjustbox}{max width=\linewidth, max totalheight=0.8\textheight}",
            rf"\begin{{tabular}}{{{'l' * len(self._grid()[0])}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            *(r"\end{tabular}", r"\end{adjustbox}", r"\end{table}"),
        ]
        return "\n".join(lines) + "\n"

    def _repr_html_(self) -> str:
        header, *body = (
            "<tr>" + "".join(f'<{tag} style="text-align:left">{_html_cell(text)}</{tag}>' for text in row) + "</tr>"
            for number, row in enumerate(self._grid())
            for tag in ["td" if number else "th"]
        )
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self.title)}</b></p>'
            f"<table><thead>{header}</thead><tbody>{''.join(body)}</tbody></table>"
            f"<p><small>{html.escape(self.note)}</small></p></div>"
        )

    def __repr__(self) -> str:
        return self.markdown()
