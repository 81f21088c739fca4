from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

from mahalcli import MahalError
from mahalcli.cli.app import app
from mahalcli.cli.settings_file import read_settings
from tests.support import blobs, refusal, run

COMMANDS = get_command(app).commands


def read(text, command="check"):
    Path("mahal.toml").write_text(text, encoding="utf-8-sig")
    return read_settings("mahal.toml", command, COMMANDS)


def test_the_file_gives_defaults_and_a_flag_wins(base):
    np.save("new.npy", blobs(300)[0])
    Path("model.npz").rename("other.npz")
    read('model = "other.npz"\n[check]\nstrict = true\nformat = "json"\n[columns.0]\nmax = 5')
    result = run("check", "new.npy", code=1)
    assert "mahal.toml" in result.err and {"groups", "rules"} < set(result.json["failures"])
    assert "rules" not in run("check", "new.npy", "--no-strict", "--skip=rules").json["failures"]
    assert "model.npz" in refusal("check", "new.npy", "--no-config")
    Path("team.toml").write_text("[check]\nstrickt = true")
    assert "team.toml: Unknown key check.strickt" in refusal("inspect", "--config", "team.toml")


def test_values_are_taken_as_if_typed():
    text = 'alpha = 0.1\n[check]\nalpha = 0.2\nkeep = ["a", "b"]\nskip = "rows"\nmax-rate = 1'
    assert read(text).defaults == {"alpha": "0.2", "keep": "a,b", "skip": ["rows"], "max_rate": "1"}
    assert read(text, "score").defaults == {"alpha": "0.1"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("modle = 'm.npz'", "Unknown key modle. Did you mean model"),
        ("[fit]\nstrict = true", "Unknown key fit.strict"),
        ("[columns.km]\nminimum = 1", "Unknown key columns.km.minimum"),
        ("[columns.km]\nmax_missing = 5", "a share from 0 to 1"),
        ("[check]\nstrict = 'no'", "true or false"),
        ("check = 1", "not a table"),
        ("[check", "line 1|end of document"),
    ],
)
def test_a_mistake_is_named(text, words):
    with pytest.raises(MahalError, match=f"mahal.toml: .*({words})"):
        read(text)


def test_every_switch_has_a_negative_form():
    options = [option for command in COMMANDS.values() for option in command.params]
    switches = [option for option in options if getattr(option, "is_flag", False)]
    assert {option.name for option in switches if not option.secondary_opts} == {"no_config"}
