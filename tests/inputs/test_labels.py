import numpy as np
import pytest

import mahalcli
from mahalcli import MahalError, MahalWarning
from tests import reference
from tests.inputs.support import assert_clean_fit, write
from tests.support import X, assert_close, y


def named(*names):
    return np.array(names)[y]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (y[:, None], (0, 1, 2)),
        (y[None], (0, 1, 2)),
        (np.eye(3)[y], (0, 1, 2)),
        (np.asfortranarray(np.eye(3, dtype=bool)[y]), (0, 1, 2)),
        (y.astype(np.float16), (0, 1, 2)),
        (y.astype(">u8"), (0, 1, 2)),
        (y + 1, (1, 2, 3)),
        (named(3, 10, 2**62 + 1), (3, 10, 2**62 + 1)),
        (named(3, 10, 255).astype(np.uint8), (3, 10, 255)),
        (named("007", "08", "é"), ("007", "08", "é")),
        (named(b"cat", b"dog", "é".encode()), ("cat", "dog", "é")),
        (named("a", "b", "c").astype(">U4"), ("a", "b", "c")),
    ],
)
def test_labels_as_numpy_saves_them(labels, classes):
    np.save("y.npy", labels)
    assert_clean_fit(X, "y.npy", classes)


def test_boolean_labels():
    np.save("y.npy", y == 0)
    detector = mahalcli.fit(X, "y.npy")
    assert list(map(str, detector.classes.tolist())) == ["False", "True"]
    assert_close(detector.precision, reference.fit(X, y == 0)[1])


@pytest.mark.parametrize("name", ["y.txt", "y.csv"])
@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("\n".join(named("2", "9", "10")), (2, 9, 10)),
        ("\n".join(f"{label:.18e}" for label in y) + "\n\n", (0, 1, 2)),
        ("\ufeff" + "\r\n".join(named("big cat ", " dog", "none")), ("big cat", "dog", "none")),
        ("label\n" + "\n".join(named("a", "b", "c")), ("a", "b", "c")),
    ],
    ids=["numbers", "savetxt", "windows", "header"],
)
def test_one_label_per_line(name, text, classes):
    assert_clean_fit(X, write(name, text), classes)


@pytest.mark.parametrize(
    ("name", "header", "labels"),
    [("y.csv", "0", y), ("y.txt", "# label", y), ("y.csv", "species", named("a", "b", "c"))],
)
def test_one_line_too_many_shows_a_header(name, header, labels):
    write(name, "\n".join(map(str, [header, *labels])))
    with pytest.warns(MahalWarning, match=f"took '{header}' as a header"):
        assert_clean_fit(X, name, np.unique(labels))
    with pytest.raises(MahalError, match=r"has 299 rows, but .* has 301 labels"):
        mahalcli.fit(X[1:], name)


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("y.txt", "", lambda row: " ".join(str(int(y[row] == c)) for c in range(3))),
        ("y.csv", ",a,b,c", lambda row: ",".join(map(str, [row, *(y[row] == np.arange(3))]))),
        ("piped", ",label", lambda row: f"{row},{y[row]}"),
    ],
    ids=["savetxt", "get_dummies", "pandas"],
)
@pytest.mark.filterwarnings("ignore:.*took 'label'")
def test_tables_of_labels_under_any_name(name, header, line):
    assert_clean_fit(X, write(name, "\n".join([header, *map(line, range(300))])))


def test_labels_that_could_be_misread():
    assert_clean_fit(
        X, write("y.txt", "\n".join(named("100", "1e2", "2e1"))), ("100", "1e2", "2e1")
    )
    with pytest.warns(MahalWarning, match="ignore_labels"):
        mahalcli.fit(X, named("cat", "dog", "NA"))


def test_a_table_of_ids_and_labels():
    write("y.csv", "id,intent\n" + "".join(f"{row},{label}\n" for row, label in enumerate(y)))
    with pytest.warns(MahalWarning, match="took 'intent' as the labels"):
        assert_clean_fit(X, "y.csv")


@pytest.mark.parametrize("twin", ["CAFÉ", "cafe\u0301", "café.", "café "])
def test_labels_that_look_alike_stay_apart_with_a_warning(twin):
    with pytest.warns(MahalWarning, match="look alike, but are separate classes"):
        assert len(mahalcli.fit(X, named("café", twin, "tea")).classes) == 3


def test_minus_one_is_a_class_until_it_is_ignored():
    with pytest.warns(MahalWarning, match="ignore_labels"):
        assert_clean_fit(X, y - 1, (-1, 0, 1))
    rows = np.vstack([X, 100 * X[:5], np.full(8, np.nan)])
    for labels in [*y, *[-1] * 6], [*y, *[-1.0] * 6], [*map(str, y), *["-1"] * 6]:
        assert_clean_fit(rows, labels, ignore_labels=["-1"])


@pytest.mark.parametrize(("labels", "gap"), [(y, np.nan), (y.astype(str), ""), (y, None)])
def test_missing_labels_are_refused_or_dropped(labels, gap):
    rows, labels = np.vstack([X, X[:1]]), [*labels.tolist(), gap]
    with pytest.raises(MahalError, match=r"row 300 has a missing label.*drop_invalid"):
        mahalcli.fit(rows, labels)
    with pytest.warns(MahalWarning, match="dropped 1 row with no label"):
        assert_clean_fit(rows, labels, drop_invalid=True)


def test_a_class_whose_rows_are_all_invalid_is_gone():
    with pytest.warns(MahalWarning, match="dropped 1 row with NaN"):
        assert_clean_fit(
            np.vstack([X, np.full(8, np.inf)]), [*(2 * y), 1], (0, 2, 4), drop_invalid=True
        )


def test_a_label_column_that_is_empty_at_first():
    labels = [""] * 300 + y.tolist()
    rows = (",".join(map(str, [*row, label])) for row, label in zip([*X, *X], labels, strict=True))
    write("rows.csv", "\n".join(["a,b,c,d,e,f,g,h,label", *rows]))
    with pytest.raises(MahalError, match="row 0 has a missing label"):
        mahalcli.fit("rows.csv")
    with pytest.warns(MahalWarning, match="dropped 300 rows with no label"):
        assert_clean_fit("rows.csv", drop_invalid=True)
