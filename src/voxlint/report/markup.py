"""HTML and Markdown, from the templates beside this module."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from voxlint.model.case import DataRoot
from voxlint.model.finding import SEVERITIES
from voxlint.report import output_values, phrases, survey, table
from voxlint.report.by_file import by_file
from voxlint.report.content import Overview, ReportContent
from voxlint.report.work_list import work_items
from voxlint.version import __version__

_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*\[\]|~#$@&<>]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # an underscore inside a word is plain
    r"|:(?=//)|(?<=www)\."  # bare links
    r"|^[-+=]|(?:(?<=^\d)|(?<=^\d\d))[.)](?= )"  # lists
)


def fragment(report: ReportContent) -> str:
    """The notebook view."""
    return _template("notebook.html").render(report=report)


def page(reports: Sequence[ReportContent], redacted: bool, overview: Overview) -> str:
    return _template("page.html").render(reports=reports, redacted=redacted, overview=overview)


def markdown(reports: Sequence[ReportContent], redacted: bool, overview: Overview) -> str:
    return (
        re.sub(
            r"\n{3,}", "\n\n", _template("report.md").render(reports=reports, redacted=redacted, overview=overview)
        ).strip()
        + "\n"
    )


def _breakable(text: str) -> Markup:
    """Lets a narrow column break ``RandFlipd`` between its words, and a shape before a range."""
    return Markup("<wbr>").join(re.split(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[\d)]x)(?=\()", text))


def _html_text(value: object) -> str:
    return value if isinstance(value, Markup) else phrases.inert(value)


def _markdown_text(value: object) -> str:
    def escaped(match: re.Match[str]) -> str:
        return {"&": "&amp;", "<": "&lt;", ">": "&gt;"}.get(match[0], "\\" + match[0])

    return _MARKDOWN_SYNTAX.sub(escaped, phrases.inert(value).strip())


@cache
def _environment(html: bool) -> Environment:
    """The templates' environment, which escapes every value that they print for its format."""
    environment = Environment(
        loader=PackageLoader("voxlint.report"),
        autoescape=html,
        finalize=_html_text if html else _markdown_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        phrases=phrases, output_values=output_values, table=table, survey=survey, version=__version__
    )
    environment.globals.update(work_items=work_items, DataRoot=DataRoot, by_file=by_file, SEVERITIES=SEVERITIES)
    environment.filters["breakable"] = _breakable
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    return environment


def _template(name: str) -> Template:
    return _environment(name.endswith(".html")).get_template(name)
