"""A table of models as text, Markdown, LaTeX or HTML. In each, a name stays text."""

import html
import re
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from fastols.report.printed import Printed, aligned

TableFormat = Literal["text", "markdown", "latex", "html"]
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&$~^@]|:(?=//)|(?<=www)\.")
_LATEX = str.maketrans(
    {
        **{symbol: "\\" + symbol for symbol in "#$%&_{}"},
        **{symbol: f"{{{symbol}}}" for symbol in "[*"},  # A row's \\ would take these as options.
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "²": "$^2$",
    }
)


class Cell(NamedTuple):
    """Some text, with the stars of its p-value."""

    text: str
    stars: str = ""


Rows = Sequence[Sequence[Cell]]


class Sheet(NamedTuple):
    """The parts of a table, between which rules are drawn, and the notes below it."""

    head: Rows
    body: Rows
    foot: Rows
    notes: Sequence[str]

    def spelt(self, spell: Callable[[Cell], str]) -> list[list[list[str]]]:
        """The head, the body and the foot, with each cell as text."""
        return [[list(map(spell, row)) for row in rows] for rows in self[:3]]  # type: ignore[arg-type]


class _Html(Printed):
    """HTML that a notebook renders."""

    def _repr_html_(self) -> str:
        return str(self)


def _text(sheet: Sheet) -> Printed:
    # A bracket takes the place of a star, so that the last digits are in line.
    head, body, foot = sheet.spelt(
        lambda cell: cell.text + cell.stars.ljust(3 - cell.text.endswith(")"))
    )
    lines, first, last = aligned([*head, *body, *foot]), len(head), len(head) + len(body)
    rule = "-" * max(map(len, lines))
    parts = *lines[:first], rule, *lines[first:last], rule, *lines[last:], rule, *sheet.notes
    return Printed("\n".join(parts))


def _markdown(sheet: Sheet) -> Printed:
    def escaped(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", text)

    first, *rest = (
        row for rows in sheet.spelt(lambda cell: escaped("".join(cell))) for row in rows
    )
    rows = first, [":--", *["--:"] * (len(first) - 1)], *rest
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return Printed("\n\n".join([table, *map(escaped, sheet.notes)]))


def _latex(sheet: Sheet) -> Printed:
    def spell(cell: Cell) -> str:
        text = re.sub(r"^-(?=\d)", "$-$", cell.text.translate(_LATEX))
        return text + f"$^{{{cell.stars}}}$" * bool(cell.stars)

    width = len(sheet.head[0])
    lines = [rf"\begin{{tabular}}{{l{'c' * (width - 1)}}}", r"\hline"]
    for rows in sheet.spelt(spell):
        lines += [*(" & ".join(row) + r" \\" for row in rows), r"\hline"]
    lines += [
        rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {note.translate(_LATEX)}}} \\"
        for note in sheet.notes
    ]
    return Printed("\n".join([*lines, r"\end{tabular}"]))


def _html(sheet: Sheet) -> Printed:
    def tagged(tag: str, texts: Sequence[str]) -> str:
        sides = ["left", *["center"] * (len(texts) - 1)]
        cells = (
            f'<{tag} style="text-align:{side};padding:0.1em 0.8em">{text}</{tag}>'
            for side, text in zip(sides, texts, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    parts = sheet.spelt(
        lambda cell: html.escape(cell.text) + f"<sup>{cell.stars}</sup>" * bool(cell.stars)
    )
    # The classes say that a $ in a name is not TeX.
    lines = ['<table class="tex2jax_ignore mathjax_ignore" style="border-collapse:collapse">']
    notes = "<br>".join(map(html.escape, sheet.notes))
    lines += [f'<caption style="caption-side:bottom;text-align:left">{notes}</caption>']
    for part, rows in zip(("thead", "tbody", "tbody"), parts, strict=True):
        lines += [f'<{part} style="border-top:1px solid;border-bottom:1px solid">']
        lines += [*(tagged("th" if part == "thead" else "td", row) for row in rows), f"</{part}>"]
    return _Html("\n".join([*lines, "</table>"]))


LAYOUTS = {"text": _text, "markdown": _markdown, "latex": _latex, "html": _html}
