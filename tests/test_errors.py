"""A message names a flag on the command line, and a keyword in Python."""

import inspect
import pickle
import pydoc
import sys

import numpy as np
import pytest

import mahalcli
from mahalcli import MahalError, MahalWarning
from mahalcli.errors import SWITCHES, VALUED, in_python
from tests.support import X, keywords, refusal, y


def test_one_error_in_both_spellings():
    np.savez("rows.npz", np.vstack([X, np.full(8, np.nan)]), [*y, 0])
    with pytest.raises(MahalError) as caught:
        mahalcli.fit("rows.npz")
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert "drop_invalid=True" in error.remedy and "--" not in str(error)
    assert "--drop-invalid" in refusal("fit", "rows.npz")


def test_warnings_too():
    with pytest.warns(MahalWarning, match=r"ignore_labels=\['-1'\]"):
        mahalcli.fit(X, y - 1)


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("Fit with --covariance oas.", "Fit with covariance='oas'."),
        (
            "--alpha 0.001 is fine. Raise --alpha, or not",
            "alpha=0.001 is fine. Raise `alpha`, or not",
        ),
        ("Pass --header or --no-header.", "Pass header=True or header=False."),
        ("a--top.npy has '--top' and --topic", "a--top.npy has '--top' and --topic"),
    ],
)
def test_spelling(flags, keywords):
    assert in_python(flags) == keywords


def test_every_respelled_flag_is_a_keyword_of_some_function():
    functions = filter(inspect.isfunction, (getattr(mahalcli, name) for name in mahalcli.__all__))
    known = {name for function in functions for name in keywords(function)}
    assert set(f"{SWITCHES}|{VALUED}".replace("-", "_").split("|")) <= known


def test_help_works_without_dask(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "class Cluster" in pydoc.plain(pydoc.render_doc(mahalcli))
    with pytest.raises(MahalError, match=r"\.\[dask\]"):
        mahalcli.Cluster("local")


def test_score_types_every_option_of_the_stream():
    assert keywords(mahalcli.score) - {"texts"} == keywords(mahalcli.stream_scores)
    with pytest.raises(TypeError, match="unexpected keyword argument 'aplha'"):
        mahalcli.fit(X, y, aplha=0.1)
