import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import mahalcli
from mahalcli import MahalanobisDetector
from tests.gate.tables import deliveries, log
from tests.support import X, assert_close, blobs, y


@pytest.mark.filterwarnings("ignore::mahalcli.MahalWarning")
@parametrize_with_checks([MahalanobisDetector(), MahalanobisDetector(covariance="oas")])
def test_scikit_learns_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("options", [{}, {"method": "combined", "normalize": True}])
def test_it_gives_the_commands_scores_and_verdicts(options):
    rows = blobs(500)[0]
    estimator = MahalanobisDetector(alpha=0.1, **options).fit(X, y)
    scores = mahalcli.score(mahalcli.fit(X, y, **options), rows, alpha=0.1)
    assert np.array_equal(estimator.score_samples(rows), scores.score)
    assert np.array_equal(estimator.predict(rows) == -1, scores.ood)


def test_a_move_along_a_dead_column_is_an_outlier():
    rows = np.column_stack([X, 0 * y])
    assert MahalanobisDetector().fit(rows, y).predict([[*X[0], 5], rows[0]]).tolist() == [-1, 1]


def test_in_a_pipeline_with_data_frames():
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    scaler = StandardScaler().set_output(transform="pandas")
    pipeline = make_pipeline(scaler, MahalanobisDetector()).fit(frame, y)
    assert pipeline[-1].detector_.columns == tuple("abcdefgh")
    assert_close(pipeline.score_samples(frame), MahalanobisDetector().fit(X, y).score_samples(X))
    assert (pipeline.predict(frame * [9, 1, 1, 1, 1, 1, 1, 1] + 20) == -1).all()


def test_a_subclass_keeps_the_settings_that_it_passes_up():
    class Relative(MahalanobisDetector):
        def __init__(self, level=0.1):
            super().__init__(method="relative", normalize=True, alpha=level)
            self.level = level

    settings = Relative().fit(X, y).detector_.settings
    assert (settings.method, settings.normalize) == ("relative", True)


def test_auto_takes_a_frame_with_categories_and_gaps():
    past, day = log(range(5)), deliveries(9)
    day.loc[0, "depot"] = "west"
    verdicts = MahalanobisDetector(auto=True).fit(past).predict(day)
    assert np.array_equal(verdicts == -1, mahalcli.score(mahalcli.fit(past, auto=True), day).ood)
    assert verdicts[0] == -1


def test_importing_the_package_leaves_scikit_learn_alone():
    program = "import sys; from mahalcli import *; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
