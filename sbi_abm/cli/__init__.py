"""The command line: argument parsing, and nothing that the library cannot do.

Commands import the library only when they run, so that help is instant.
"""

import atexit
import gc
import io
import logging
import os
import sys
import warnings

import typer

from sbi_abm.cli import building, fitting, forecasting, studying
from sbi_abm.cli.options import flattened
from sbi_abm.errors import InputError

app = typer.Typer(
    help="Calibrate agent-based market models to real returns. Try: sbi-abm fit sp500",
    epilog="Exit status: 0 done, 2 wrong input, 3 a single fit whose verdict is 'rejected'.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(fitting.fit, forecasting.forecast, fitting.facts),
    *(building.models, building.simulate, building.merge, building.train),
    *(studying.check, studying.compare, studying.rank),
):
    app.command()(flattened(command))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a name that its encoding lacks is spelt out
            stream.reconfigure(errors="backslashreplace")
    isolate = os.environ.get("SBI_ABM_ISOLATE", "")
    os.environ["SBI_ABM_ISOLATE"] = isolate or "1"  # a user's model that crashes cannot take the command with it
    logger = logging.getLogger("sbi_abm")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    # Importing torch and sbi makes millions of objects that live to the end. Collecting them would cost a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="sbi-abm")
    except (InputError, OSError) as error:
        from sbi_abm.reporting.terminal import note

        note(f"Error: {error}")
        sys.exit(2)
    finally:
        os.environ["SBI_ABM_ISOLATE"] = isolate
