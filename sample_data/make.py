"""Write the sample files from scikit-learn's digits. Usage: make.py [DIRECTORY]"""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

KNOWN_DIGITS = 6  # 0 to 5 are in-distribution
TEST_ROWS = 300
STRANGERS = 60  # in the mixed batch


def main(directory: Path) -> None:
    pixels, digits = load_digits(return_X_y=True)
    pixels, digits = pixels.astype(np.uint8), digits.astype(np.uint8)
    random = np.random.RandomState(0)  # unlike Generator, its stream never changes
    known = random.permutation(np.flatnonzero(digits < KNOWN_DIGITS))
    test, train = known[:TEST_ROWS], known[TEST_ROWS:]
    ood = random.permutation(np.flatnonzero(digits >= KNOWN_DIGITS))
    batch = random.permutation(np.concatenate([test[STRANGERS:], ood[:STRANGERS]]))
    for name, rows in {"train": train, "test": test, "ood": ood, "batch": batch}.items():
        np.save(directory / f"{name}_features.npy", pixels[rows])
    for name, rows in {"train": train, "test": test}.items():
        np.save(directory / f"{name}_labels.npy", digits[rows])
    ids = "".join(f"image {row}: a {digits[row]}\n" for row in batch)
    (directory / "batch_ids.txt").write_text(ids, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
