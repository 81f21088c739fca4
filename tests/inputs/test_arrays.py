""".npy, .npz and safetensors files give the same result as the clean file."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import save_file

import mahalcli
from mahalcli import MahalError, MahalWarning
from tests import reference
from tests.inputs.support import assert_clean_fit, read, write
from tests.support import EXPECTED, X, assert_close, npy_bytes, y

REAL = st.one_of(
    arrays.boolean_dtypes(),
    arrays.integer_dtypes(),
    arrays.unsigned_integer_dtypes(),
    arrays.floating_dtypes(),
)
BFLOAT16 = (X.astype("<f4").view("<u4") >> 16).astype("<u2")
BFLOAT16_VALUES = (BFLOAT16.astype("<u4") << 16).view("<f4")


@given(
    arrays.arrays(REAL, arrays.array_shapes(min_dims=2, max_dims=2, max_side=12)),
    st.sampled_from("CF"),
    st.sampled_from([np.save, np.savez, np.savez_compressed]),
    st.integers(1, 13),
)
def test_whatever_numpy_saves_reads_back_equal(array, order, save, size):
    with Path("saved").open("wb") as file:
        save(file, np.asarray(array, order=order))
    assert np.array_equal(read("saved", size), array, equal_nan=True)


@pytest.mark.filterwarnings("ignore:.*repeat another")  # as rows of eight booleans do
@pytest.mark.parametrize("dtype", ["f2", ">f4", ">f8", "g", "i1", ">i2", "u8", "?"])
@pytest.mark.parametrize("order", "CF")
def test_every_real_type_fits_as_its_values_do(dtype, order):
    rows = (3 * y[:, None] < X if dtype == "?" else 5 * X + 20).astype(dtype, order=order)
    np.save("X.npy", rows)
    scores = mahalcli.score(mahalcli.fit("X.npy", y), "X.npy", per_class=True)
    assert_close(scores.per_class, reference.fit_and_score(rows, y, rows))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_header_version(version):
    with Path("X.npy").open("wb") as file:
        np.lib.format.write_array(file, X, version)
    assert np.array_equal(read("X.npy"), X)


@pytest.mark.parametrize("shape", [(300, 8, 1, 1), (300, 1, 8), (300, 8, 1)])
@pytest.mark.parametrize("order", "CF")
def test_axes_of_length_one(shape, order):
    np.save("X.npy", np.asarray(X.reshape(shape), order=order))
    assert_clean_fit("X.npy", y)


def test_one_vector_is_one_row_to_score(detector):
    np.save("one.npy", X[5])
    assert_close(mahalcli.score(detector, "one.npy", per_class=True).per_class, EXPECTED[5:6])


def test_two_byte_void_is_taken_as_bfloat16():
    np.save("X.npy", BFLOAT16.view("V2"))
    with pytest.warns(MahalWarning, match="assumed that they are bfloat16"):
        assert np.array_equal(read("X.npy"), BFLOAT16_VALUES)


@pytest.mark.parametrize(
    "parts",
    [
        np.array_split(X, 7),
        list(X),
        [X[:100], X[:0], np.asfortranarray(X[100:])],
        [X[:299].astype(">f8"), X[299]],
    ],
)
def test_appended_arrays_are_all_read(parts):
    labels = write("y.npy", npy_bytes(*np.array_split(y, 4)))
    assert_clean_fit(write("X.npy", npy_bytes(*parts)), labels)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "contents",
    [
        {"features": X, "labels": y, "logits": X[:, :3], "ids": np.arange(300)},
        {"embeddings": X, "targets": y, "classes": np.array(["a", "b", "c"])},
        {"y": y, "X": X},
        {"arr_0": X, "arr_1": y},
        {"arr_0": y, "arr_1": X},
        {"arr_0": X, "arr_1": np.eye(3)[y]},
        {"features": X, "labels": y, "meta": np.array({"never": "unpickled"})},
    ],
)
def test_an_archive_with_usual_names_or_one_choice(save, contents):
    save("both.npz", **contents)
    detector = assert_clean_fit("both.npz")
    assert_close(mahalcli.score(detector, "both.npz").score, EXPECTED.max(axis=1))


def test_labels_of_another_name_are_guessed_only_for_the_textbook_method():
    np.savez("both.npz", pooled=X, intent=y, seed=np.array(7))
    assert_clean_fit("both.npz", auto=False)
    assert mahalcli.fit("both.npz").settings.no_labels


def test_an_ambiguous_archive_lists_its_arrays_and_names_the_flag():
    np.savez("many.npz", layer1=-X, layer2=X, coarse=y // 2, fine=y)
    with pytest.raises(MahalError, match=r"layer1 \(300, 8\), layer2 .*features_key"):
        mahalcli.fit("many.npz", auto=False)
    with pytest.raises(MahalError, match=r"coarse \(300,\), fine .*labels_key"):
        mahalcli.fit("many.npz", features_key="layer2", auto=False)
    with pytest.raises(MahalError, match="has no array 'layer3'"):
        mahalcli.fit("many.npz", features_key="layer3")
    assert_clean_fit("many.npz", features_key="layer2", labels_key="fine")


def test_safetensors():
    save_file({"embeddings": X.copy(), "labels": y.copy()}, "both.safetensors", {"by": "a test"})
    assert_clean_fit("both.safetensors")


def test_safetensors_in_bfloat16():
    index = json.dumps({"x": {"dtype": "BF16", "shape": [300, 8], "data_offsets": [0, 4800]}})
    write("x.safetensors", len(index).to_bytes(8, "little") + index.encode() + BFLOAT16.tobytes())
    assert np.array_equal(read("x.safetensors"), BFLOAT16_VALUES)
