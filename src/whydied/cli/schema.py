"""whydied schema"""

import click
import msgspec

from whydied.cli.help import Command, statuses
from whydied.cli.output import STDOUT, save_json
from whydied.model import FORMAT
from whydied.model.death import Report
from whydied.model.history import History
from whydied.model.side import Changes
from whydied.model.trial import Findings


@click.command(cls=Command, statuses=statuses("The schema was printed."))
def command() -> None:
    """Print the JSON Schema of what --json writes.

    \b
    Example:
      whydied schema > whydied.schema.json
    """
    documents, definitions = msgspec.json.schema_components([Report, Findings, Changes, History])
    for definition in definitions.values():  # every key is always written
        definition["required"] = list(definition["properties"])
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"whydied, format {FORMAT}",
        "anyOf": documents,
        "$defs": definitions,
    }
    save_json(STDOUT, schema)
