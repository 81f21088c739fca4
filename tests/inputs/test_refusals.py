"""Bad input exits 2 with the file, the cause and the remedy."""

import gzip
import io
import pickle
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save as safetensors_bytes

import mahalcli
from mahalcli import MahalError
from tests.inputs.support import read, write
from tests.support import X, npy_bytes, refusal, run, y


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


def saved(save):
    stream = io.BytesIO()
    save(stream)
    return stream.getvalue()


def zipped(name, content):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return stream.getvalue()


def header(*shape):
    fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
    return saved(lambda stream: np.lib.format.write_array_header_1_0(stream, fields))


def changed(array, index, value):
    array = array.astype(float)
    array[index] = value
    return npy_bytes(array)


ARCHIVE = saved(lambda stream: np.savez(stream, X))
PARQUET = saved(lambda stream: pq.write_table(pa.table({"v": X.tolist()}), stream))
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 19328\n"

UNREADABLE = {
    "empty": (b"", "empty .0 bytes"),
    "truncated": (npy_bytes(X)[:5000], "Expected 19,328 bytes, found 5,000"),
    "truncated header": (npy_bytes(X)[:40], "Expected 128 bytes, found 40"),
    "truncated archive": (ARCHIVE[:5000], "damaged or truncated at 5,000 bytes"),
    "damaged archive": (ARCHIVE[:5000] + b"!" + ARCHIVE[5001:], "damaged.*CRC"),
    "truncated Parquet": (PARQUET[:5000], "damaged or truncated at 5,000 bytes"),
    "LFS": (LFS, "Git LFS pointer.*git lfs pull"),
    "gzip": (gzip.compress(npy_bytes(X)), "gzip.*Unpack"),
    "PyTorch": (zipped("x/data.pkl", pickle.dumps(Trap())), r"PyTorch.*torch\.load"),
    "pickle": (pickle.dumps(Trap()), r"pickle.*torch\.load"),
    "objects": (npy_bytes(np.array([Trap()])), "object array.*allow_pickle=True"),
    "archived objects": (saved(lambda s: np.savez(s, [Trap()])), "object array"),
    "tokens": (npy_bytes(X.reshape(100, 3, 8)), r"per token.*mean\(axis=1\)"),
    "complex": (npy_bytes(X + 1j), "complex"),
    "records": (npy_bytes(np.zeros(300, "f4,f4")), "not plain numbers"),
    "labels": (npy_bytes(y), r"has shape \(300,\)"),
    "model": (saved(lambda s: np.savez(s, means=X[:3], precision=X[:8])), "a model.*--model"),
}


@pytest.mark.parametrize("case", UNREADABLE)
@pytest.mark.parametrize("command", [("fit", "bad", "y.npy"), ("check", "bad")], ids=str)
def test_unreadable_features(base, case, command):
    content, message = UNREADABLE[case]
    write("bad", content)
    model = Path("model.npz").read_bytes()
    assert re.search(f"^error: bad.*{message}", refusal(*command))
    assert not Path("unpickled").exists()
    assert Path("model.npz").read_bytes() == model


UNFIT = {
    "swapped": (npy_bytes(y), npy_bytes(X), "X.npy: .*swapped"),
    "swapped, one-hot": (npy_bytes(np.eye(3)[y]), npy_bytes(X), "y.npy: .*swapped"),
    "swapped, text": (npy_bytes(y.astype(str)), npy_bytes(X), "X.npy: .*swapped"),
    "unequal": (npy_bytes(X), npy_bytes(y[1:]), "X.npy has 300 rows, but y.npy has 299"),
    "fractional": (npy_bytes(X), changed(y, 7, 0.5), "y.npy: row 7 has the fractional label 0.5"),
    "missing": (npy_bytes(X), changed(y, 7, np.nan), "y.npy: row 7 has a missing label"),
    "NaN": (changed(X, (17, 2), np.nan), npy_bytes(y), "X.npy: row 17 .*--drop-invalid"),
    "infinity": (changed(X, (17, 2), np.inf), npy_bytes(y), "X.npy: row 17 .*--drop-invalid"),
    "overflow": (changed(X, (17, 2), 1e200), npy_bytes(y), "X.npy: .*overflows"),
    "distinct": (npy_bytes(X), npy_bytes(np.arange(300)), "are distinct.*--no-labels"),
    "rank 0": (npy_bytes(X[y]), npy_bytes(y), "X.npy: .*rank 0"),
    "no rows": (npy_bytes(X[:0]), npy_bytes(y[:0]), "X.npy: has no rows"),
}


@pytest.mark.parametrize("case", UNFIT)
def test_training_data_that_cannot_be_fitted(case):
    features, labels, message = UNFIT[case]
    assert re.search(message, refusal("fit", write("X.npy", features), write("y.npy", labels)))
    assert not Path("model.npz").exists()


def test_missing_files_and_wrong_widths(base):
    assert "No such file: gone.npy" in refusal("score", "gone.npy")
    assert "No file matches part-*" in refusal("score", "part-*")
    assert "No model at gone.npz. Make one" in refusal("score", "X.npy", "-m", "gone.npz")
    assert "holds no labels. Give a LABELS file" in refusal("fit", "X.npy", "--no-auto")
    np.save("narrow.npy", X[:, :7])
    assert "narrow.npy has 7 columns, but the model has 8" in refusal("score", "narrow.npy")
    assert "narrow.npy has 7 columns, but X.npy has 8" in refusal("score", "X.npy", "narrow.npy")


def test_files_that_are_no_sound_model(base):
    assert "X.npy: not a model" in refusal("inspect", "-m", "X.npy")
    assert "git lfs pull" in refusal("inspect", "-m", write("pointer.npz", LFS))
    write("half.npz", Path("model.npz").read_bytes()[:4000])
    assert "half.npz: the archive is damaged" in refusal("inspect", "-m", "half.npz")
    for precision in np.tri(8), np.diag([1] * 7 + [-0.5]):
        np.savez("bare.npz", means=X[:3], precision=precision)
        assert "not symmetric positive semi-definite" in refusal("score", "X.npy", "-m", "bare.npz")


def capped(*arguments, run=refusal, **options):
    def cap():
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))

    return run(
        *arguments, "--threads=1", preexec_fn=cap, env={"OPENBLAS_NUM_THREADS": "1"}, **options
    )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a memory cap")
class TestUnderAMemoryCap:
    def test_an_ordinary_fit_works(self, base):
        assert "Saved" in capped("fit", "X.npy", "y.npy", run=run).err

    def test_too_many_columns(self):
        np.save("wide.npy", np.ones((4, 100_000), "f4"))
        assert "over the limit of 16,384" in capped("fit", "wide.npy", "--no-labels")

    def test_too_many_classes(self):
        np.savez("many.npz", np.ones((240_000, 2), "f4"), np.arange(240_000) // 2)
        assert "over 100,000 distinct labels" in capped("fit", "many.npz")

    def test_a_header_that_claims_more_than_there_is(self):
        liar = header(10**10, 768) + bytes(64)
        for name in write("liar.npy", liar), write("liar.npz", zipped("x.npy", liar)), "-":
            found = capped("fit", name, "--no-labels", stdin=liar)
            assert "Expected 30,720,000,000,128 bytes, found 192" in found
        assert "truncated" in capped(
            "score", "liar.npy", "-m", write("m.npz", zipped("format_version.npy", liar))
        )

    def test_a_library_that_gives_up_does_not_exit_1(self):
        # OpenBLAS does this when it cannot get a buffer, at caps that differ between machines.
        program = (
            "import ctypes, resource; from mahalcli.cli.guard import exit_code_of;"
            "resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30));"
            "exit_code_of(lambda: ctypes.CDLL(None).exit(1))"
        )
        done = subprocess.run([sys.executable, "-c", program], capture_output=True)
        assert done.returncode == 2 and done.stderr.startswith(b"error: Out of memory")

    def test_a_failed_batch_still_exits_1(self, base):
        np.save("far.npy", X + 50)
        assert "FAILED" in capped("check", "far.npy", run=run, code=1).out

    @pytest.mark.parametrize(("dim", "needed"), [(6000, r"2\.[4-9]"), (16_000, r"17\.\d")])
    def test_a_fit_that_cannot_fit_is_refused_with_what_it_needs(self, dim, needed):
        np.save("wide.npy", np.random.default_rng(0).standard_normal((50, dim), "f4"))
        message = capped("fit", "wide.npy", "--no-labels")
        assert re.search(rf"Out of memory: .* {dim:,} columns.* {needed} GiB.* allows 1.0", message)


def test_a_fit_beyond_the_machine_is_refused(monkeypatch):
    monkeypatch.setattr("mahalcli.training.memory.MATRICES", 2**40)
    with pytest.raises(MahalError, match=r"524288\.0 GiB, but this machine has [1-9]\d{0,3}\.\d "):
        mahalcli.fit(X, y)


def test_twenty_two_thousand_classes():
    labels = np.arange(44_000) // 2
    random = np.random.default_rng(0)
    rows = random.normal(size=(44_000, 8)) + 1000 * random.normal(size=(22_000, 8))[labels]
    detector = mahalcli.fit(rows, labels, calibration_rows=100)
    assert np.array_equal(mahalcli.score(detector, rows[::50]).nearest, labels[::50])


@st.composite
def damaged(draw, content):
    # Most of the structure is in the first and last bytes.
    size = len(content)
    place = st.integers(0, 140) | st.integers(size - 200, size - 1) | st.integers(0, size - 1)
    content = bytearray(content)
    for index in draw(st.lists(place, max_size=3)):
        content[index] = draw(st.integers(0, 255))
    return bytes(content[: draw(st.none() | place)])


SOUND = {
    "x.npy": npy_bytes(X[:30]),
    "x.npz": saved(lambda stream: np.savez_compressed(stream, X[:30])),
    "x.safetensors": safetensors_bytes({"x": X[:30].copy()}),
    "x.parquet": saved(lambda stream: pq.write_table(pa.table({"v": X[:30].tolist()}), stream)),
    "x.csv": saved(lambda stream: np.savetxt(stream, X[:30], "%.3f", ",")),
}


@pytest.mark.filterwarnings("ignore::mahalcli.MahalWarning")
@pytest.mark.parametrize("name", SOUND)
@given(data=st.data())
def test_a_damaged_file_gives_only_a_clean_error(detector, name, data):
    write(name, data.draw(damaged(SOUND[name])))
    try:
        scores = mahalcli.score(detector, name)
    except MahalError as error:
        assert name in error.cause and error.remedy
    else:
        assert (np.isfinite(scores.score) | scores.ood).all()
        if name == "x.npz":  # the one format with a checksum
            assert np.array_equal(read(name), X[:30])


@given(data=st.data())
def test_a_damaged_model_is_refused_or_still_right(base, detector, data):
    write("damaged.npz", data.draw(damaged(Path("model.npz").read_bytes())))
    try:
        scores = mahalcli.score(mahalcli.load("damaged.npz"), X)
    except MahalError as error:
        assert "damaged.npz" in error.cause and error.remedy
    else:
        assert np.array_equal(scores.p_value, mahalcli.score(detector, X).p_value)
