"""eval, compare and audit."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests import reference
from tests.support import X, blobs, on_terminal, refusal, run, y

INSIDE, LABELS = blobs(400)
NEAR, FAR = (blobs(200, seed=2)[0] + shift * np.eye(8)[0] for shift in (2, 5))


@pytest.fixture(autouse=True)
def sets(base):
    for name, array in {"in": INSIDE, "labels": LABELS, "near": NEAR, "far": FAR}.items():
        np.save(f"{name}.npy", array)


def test_eval_gives_a_result_per_ood_file():
    command = "eval", "in.npy", "near.npy", "far.npy", "--labels=labels.npy"
    report, text = run(*command, "--format=json").json, run(*command).out
    inside = reference.fit_and_score(X, y, INSIDE)
    assert report["accuracy"] == np.mean(inside.argmax(axis=1) == LABELS)
    assert [result["file"] for result in report["results"]] == ["near.npy", "far.npy"]
    for result, rows in zip(report["results"], (NEAR, FAR), strict=True):
        scores = np.vstack([inside, reference.fit_and_score(X, y, rows)]).max(axis=1)
        assert result["auroc"] == pytest.approx(roc_auc_score(np.arange(600) < 400, scores))
        assert result["flagged"] == run("score", result["file"]).column("ood").count("true") / 200
        assert all(f"{100 * result[key]:.2f}" in text for key in ("auroc", "aupr", "fpr95"))


def test_eval_finds_the_alpha_for_a_recall():
    (found,) = run("eval", "in.npy", "near.npy", "--recall=0.6", "--format=json").json["results"]
    inside, near = (
        np.array(run("score", f).column("p_value", float)) for f in ("in.npy", "near.npy")
    )
    alpha = found["alpha_for_recall"]
    assert np.mean(near < alpha) < 0.6 <= np.mean(near <= alpha)
    assert found["false_alarms_for_recall"] == np.mean(inside <= alpha)
    told = (
        run("eval", "in.npy", "near.npy", "--recall=0.6").out.split("use --alpha ")[1].split(",")[0]
    )
    assert len(run("score", "near.npy", "--only-ood", "--alpha", told).rows) == np.sum(
        near <= alpha
    )


def test_eval_draws_on_a_terminal_and_to_a_file():
    shown = on_terminal("eval", "in.npy", "far.npy", "--plot=eval.png")
    assert "█" in shown and "threshold" in shown
    assert Path("eval.png").read_bytes().startswith(b"\x89PNG")
    assert "PNG or SVG" in refusal("eval", "in.npy", "far.npy", "--plot=eval.jpg")


def test_compare_prints_a_command_that_reproduces_the_winner():
    command = "compare", "X.npy", "y.npy", "--test=in.npy", "--ood=near.npy"
    results = run(*command, "--format=json").json["results"]
    aurocs = [result["auroc"] for result in results]
    assert len({result["flags"] for result in results}) == 15
    assert aurocs == sorted(aurocs, reverse=True)
    best = run(*command).out.splitlines()[-1]
    assert best == f"Best: mahal fit X.npy y.npy {results[0]['flags']}"
    run(*shlex.split(best)[2:])
    again = run("eval", "in.npy", "near.npy", "--format=json").json["results"][0]
    assert again["auroc"] == pytest.approx(aurocs[0])


def test_compare_says_what_it_held_out():
    result = run("compare", "X.npy", "y.npy")
    assert "stood in for OOD rows" in result.err and "rows held out of training" in result.out


def test_audit_lists_wrong_labels_with_their_ids():
    labels = y.copy()
    labels[[3, 8]] = 2, 1
    np.save("wrong.npy", labels)
    Path("ids.txt").write_text("".join(f"image {row}\n" for row in range(300)))
    result = run("audit", "X.npy", "wrong.npy", "--ids=ids.txt", "--top=2")
    assert result.out.startswith("row,label,suggested,margin,id\n")
    found = [(row["row"], row["label"], row["suggested"], row["id"]) for row in result.rows]
    assert found == [("3", "2", "0", "image 3"), ("8", "1", "2", "image 8")]
    assert "No label looks wrong" in run("audit", "X.npy", "y.npy", "--format=table").out
