from pathlib import Path

import numpy as np

import mahalcli
from mahalcli.inputs.opening import open_dataset
from mahalcli.inputs.source import Request
from tests.support import EXPECTED, X, assert_close


def read(path, size=64, **request):
    """All the rows, as the commands get them."""
    chunks = open_dataset(path, None, Request(**request)).chunks(size)
    return np.concatenate([chunk.features for chunk in chunks])


def assert_clean_fit(features, labels=None, classes=(0, 1, 2), **options):
    detector = mahalcli.fit(features, labels, **options)
    assert list(map(str, detector.classes.tolist())) == list(map(str, classes))
    assert_close(mahalcli.score(detector, X, per_class=True).per_class, EXPECTED)
    return detector


def write(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name
