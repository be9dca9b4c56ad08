"""Help fits a screen, and `--help-all` has every flag in a group, with its unit."""

import pytest
from click.testing import CliRunner

from thinkrelay.cli.help import grouped, own_flags
from thinkrelay.cli.main import COMMANDS, SERVERS, thinkrelay
from thinkrelay.cli.setting_types import Duration, Size


def shown(*arguments):
    result = CliRunner().invoke(thinkrelay, arguments, terminal_width=80)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_a_screen(command):
    assert len(shown(command, "--help").splitlines()) <= (30 if command in SERVERS else 40)


def test_no_summary_of_a_command_is_cut():
    assert "..." not in shown("--help").partition("Commands:")[2]


@pytest.mark.parametrize("command", SERVERS)
def test_help_all_has_every_flag_in_a_group(command):
    flags, short, whole = (
        own_flags(thinkrelay.get_command(None, command)),
        shown(command, "-h"),
        shown(command, "--help-all"),
    )
    assert [flag.opts for flag in flags if f"\n  {flag.opts[0]}" not in whole or not flag.help] == []
    assert "Other" not in grouped(flags)
    assert "--help-all" in short and "--model" in short and "timeout" not in short
    assert "RANGE" not in whole


def test_a_default_has_its_unit():
    words = " ".join(shown("router", "--help-all").split())
    assert "--max-body-bytes SIZE The largest body. A larger one gets a 413. [default: 64MiB]" in words
    assert "last use. [default: 7d]" in words


@pytest.mark.parametrize("command", COMMANDS)
def test_a_default_as_it_is_shown_can_be_given(command):
    for flag in own_flags(thinkrelay.get_command(None, command)):
        if isinstance(flag.type, Size | Duration) and isinstance(flag.default, int | float):
            assert flag.type.convert(flag.type.spell(flag.default), flag, None) == flag.default
