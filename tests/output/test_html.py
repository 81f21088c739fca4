"""The HTML report, in a real browser."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mahalcli
from tests.support import apart, run

HOSTILE = '</td></li><script>document.title="run"</script><img src=x onerror=alert(1)>{{ 7*7 }}"\''


def test_hostile_texts_stay_text_and_every_part_fits_the_screen(browser):
    names = [HOSTILE, *map("c{}".format, range(31))]
    rows, labels = apart(3000)
    model = mahalcli.fit(pd.DataFrame(rows, columns=names), [f"{k}{HOSTILE}" for k in labels])
    mahalcli.save(model, "model.npz")
    days = [f"day&amp;{number}.parquet" for number in (3, 1, 2)]
    for seed, day in enumerate(days, 2):
        rows = apart(np.r_[np.arange(500) % 6, [6] * 40 * (seed == 3)].astype(int), seed)[0]
        rows[:, 0] *= 1 + 2 * (seed == 4)
        pd.DataFrame(rows, columns=names).assign(text=HOSTILE + " word" * 5000).to_parquet(day)
    run("check", *days, "--strict", "--keep=text", "--html=r.html", code=1)

    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path("r.html").absolute().as_uri())
    assert len(requests) == 1 and page.locator("script, img").count() == 0
    assert page.title().startswith("Failed: ") and days[2] in page.inner_text("header")
    for part in "#groups", "#columns", "#classes", "#worst":
        assert HOSTILE[:50] in page.inner_text(part)
    assert page.locator("#batches td[data-name=file]").all_inner_texts() == days
    assert page.locator("#trend .trend").first.locator(".over").count() == 1
    assert 35 <= page.locator(".map circle.g0").count() <= 40
    assert "text" in page.inner_text("#unchecked") and "3,000 rows" in page.inner_text("#model")
    for width in 1280, 375:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_page_stays_small():
    rows = apart(np.arange(60_000) % 8, seed=2)[0]
    frame = pd.DataFrame({"embedding": list(rows)} | {f"t{j}": "<" * 300 for j in range(20)})
    model = mahalcli.fit(*apart(3000))
    page = mahalcli.html_report(mahalcli.check(model, frame, strict=True, keep=frame.columns[1:]))
    assert "Group 2" in page and len(page.encode()) < 1_000_000


@pytest.mark.filterwarnings("ignore::mahalcli.MahalWarning")
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "rows", [np.empty((0, 32)), np.full((30, 32), np.nan), np.ones((30, 32)), np.eye(32) * 1e300]
)
def test_a_broken_batch_still_has_a_page(rows, strict):
    result = mahalcli.check(mahalcli.fit(*apart(500)), rows, strict=strict)
    assert "<title>Failed" in mahalcli.html_report(result)
