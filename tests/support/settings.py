"""Reads a command line as the `thinkrelay` command does, and runs nothing."""

import contextlib

from thinkrelay.cli.main import thinkrelay


@contextlib.contextmanager
def settings(command, *arguments):
    with thinkrelay.make_context("thinkrelay", [command]) as parent:
        found = thinkrelay.get_command(parent, command)
        with found.make_context(command, list(map(str, arguments)), parent) as context:
            yield context.params
