"""The command line in this process, which has imported torch already."""

import logging
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

from playground import cli


def run_cli(*arguments):
    """What `python app.py` would give. An error that would end it in a traceback is raised."""
    command, log = ["app.py", *map(str, arguments)], logging.getLogger("playground")
    level = log.level
    with (
        patch("sys.argv", command),
        patch.multiple(log, handlers=[], propagate=log.propagate),
        redirect_stdout(StringIO()) as stdout,
        redirect_stderr(StringIO()) as stderr,
        pytest.raises(SystemExit) as ending,
    ):
        try:
            cli.main()
        finally:
            log.setLevel(level)
    status = ending.value.code or 0
    if isinstance(status, str):  # Python prints it and exits with 1
        print(status, file=stderr)
        status = 1
    return CompletedProcess(command, status, stdout.getvalue(), stderr.getvalue())
