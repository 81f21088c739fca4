from pathlib import Path

import numpy as np

import mahalcli
from mahalcli.inputs.opening import dataset_of, open_inputs
from mahalcli.inputs.options import Expected, Wanted
from mahalcli.operations.batch import by_of, read_options
from tests.support import EXPECTED, X, assert_close


def opened(source, like=None, **options):
    """As `fit` opens it, or as `score` would after a fit on `like`."""
    options |= {"model": Expected(like.dim, like.columns, like.schema)} if like else {}
    options |= {"model": Expected(options["dim"])} if "dim" in options else {}
    options |= {"by": by_of(options["by"])} if "by" in options else {}
    wanted = Wanted(**{key: options[key] for key in Wanted._fields if key in options})
    how = read_options(options, wanted, None)
    return dataset_of(open_inputs(source, how), None, how, wanted, stages=not like)


def read(path, size=64, **request):
    """All the rows, as the commands get them."""
    chunks = opened(path, **request).chunks(size)
    return np.concatenate([chunk.features for chunk in chunks])


def assert_clean_fit(features, labels=None, classes=(0, 1, 2), **options):
    detector = mahalcli.fit(features, labels, **options)
    assert list(map(str, detector.classes.tolist())) == list(map(str, classes))
    assert_close(mahalcli.score(detector, X, per_class=True).per_class, EXPECTED)
    return detector


def write(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name
