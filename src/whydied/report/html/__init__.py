"""A run as one page that needs no network. Python prepares the values, and the templates lay them out."""

from base64 import b64encode
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from whydied.model import wording
from whydied.model.death import Report
from whydied.model.run import Evidence
from whydied.model.shell import join, on_one_line, runnable
from whydied.report.conclusion import describe_lead, places, whose
from whydied.report.death import blame_of, headline
from whydied.report.facts.growth import describe_types
from whydied.report.findings import (
    LABELS,
    between,
    command_label,
    culprits_of,
    describe_tally,
    rates_of,
    script_lines,
    with_script,
)
from whydied.report.html.deaths import death_views
from whydied.report.html.sections import leak_views, machine_facts, site_views
from whydied.report.html.timeline import timeline
from whydied.report.terminal import outcomes
from whydied.report.text import printable

_PAGE_SCRIPTS = ("page", "links", "copy")
_TIMELINE_SCRIPTS = (
    "data",
    "words",
    "scale",
    "shapes",
    "lanes",
    "plots",
    "readout",
    "locate",
    "moves",
    "keys",
    "pointer",
    "start",
)
"""Joined in this order. A page that loads nothing cannot import one file from another."""


def to_html(report: Report, evidence: Evidence) -> str:
    """Output, commands and settings come from the report, which the caller may have masked.

    The evidence adds the timeline. The page is all ASCII, so it survives any encoding of the stream that it goes to.
    """
    assert report.run is not None
    directory = report.run.directory
    deaths = death_views(report, directory)
    drawing = timeline(report, evidence, deaths)
    names = _PAGE_SCRIPTS + (_TIMELINE_SCRIPTS if drawing.lanes else ())
    style, script = _asset("page.css"), Markup("\n").join(_asset(f"scripts/{name}.js") for name in names)
    template = _templates().get_template("page.html")
    page = template.render(
        report=report,
        run=report.run,
        version=evidence.started.whydied,
        deaths=deaths,
        timeline=drawing,
        shrunk=with_script(report.findings),
        leaks=leak_views(report, directory),
        machine=machine_facts(report.run.machine),
        outcomes=outcomes(report.run, report.deaths),
        labels=LABELS,
        style=style,
        script=script,
        policy=_policy(style, script),
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        arms=rates_of,
        between=between,
        blame=blame_of,
        counted=wording.count,
        command_label=command_label,
        culprits=culprits_of,
        date=lambda time: f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC",
        duration=wording.duration,
        headline=headline,
        number="{:,}".format,
        places=places,
        whose=whose,
        lead=describe_lead,
        on_one_line=on_one_line,
        printable=printable,
        script_lines=script_lines,
        shell=lambda words: on_one_line(runnable(join(words))),
        sites=site_views,
        types=describe_types,
        tally=describe_tally,
    )
    return templates


def _as_text(value: object) -> object:
    """Escaping stops markup. This stops the characters that reorder text, or that no page can hold.

    A browser would also show `'a  b'` as `'a b'`, which is another test or value.
    """
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    text = printable(value)
    return Markup('<span class="spaced">{}</span>').format(text) if "  " in text or "\t" in text else text


def _asset(name: str) -> Markup:
    return Markup((files(__name__) / name).read_text("ascii"))


def _policy(style: str, script: str) -> str:
    """Our own style and script may run, and nothing may load."""

    def source(text: str) -> str:
        return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"

    allowed = f"style-src {source(style)}; script-src {source(script)}"
    return f"default-src 'none'; {allowed}; img-src data:; base-uri 'none'; form-action 'none'"
