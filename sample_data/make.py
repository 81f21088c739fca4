"""Write the sample files: digits, and made-up deliveries. Usage: make.py [DIRECTORY]"""

import sys
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

KNOWN_DIGITS = 6  # 0 to 5 are in-distribution
TEST_ROWS = 300
STRANGERS = 60  # in the mixed batch

MINUTES_PER_KM = {"van": 2.0, "bike": 3.2, "truck": 2.4}
SECONDS_SINCE = date(2026, 3, 6)  # the planted fault: one depot changes its unit


def write_digits(directory: Path) -> None:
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


def deliveries(day: date) -> Iterator[str]:
    """A day's rows share its weather, so normal days differ by more than chance."""
    random = np.random.RandomState(day.toordinal())
    weather = random.uniform()
    for _ in range(random.randint(130, 150) - 40 * (day.weekday() > 4)):
        depot = random.choice(["north", "south", "east"], p=[0.5, 0.3, 0.2])
        vehicle = random.choice(list(MINUTES_PER_KM), p=[0.6, 0.3, 0.1])
        km = random.gamma(9, 0.7 if vehicle == "bike" else 2) + 4 * (depot == "east")
        minutes = MINUTES_PER_KM[vehicle] * km + random.normal(5, 1.5)
        minutes *= 60 if depot == "east" and day >= SECONDS_SINCE else 1
        delay = random.normal(12 * weather, 8)
        is_cancelled = random.uniform() < 0.01 + 0.08 * weather
        times = "," if is_cancelled else f"{minutes:.0f},{round(delay)}"
        yield f"{day},{depot},{vehicle},{km:.1f},{times}"


def write_deliveries(path: Path, first: date, days: int) -> None:
    rows = (row for number in range(days) for row in deliveries(first + timedelta(number)))
    lines = "date,depot,vehicle,km,minutes,delay", *rows, ""
    path.write_text("\n".join(lines), encoding="utf-8", newline="\n")


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    write_digits(folder)
    write_deliveries(folder / "february.csv", date(2026, 2, 1), 28)
    write_deliveries(folder / "march.csv", date(2026, 3, 1), 10)
