"""The documentation's examples run, and it leaves nothing out."""

import json
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from typer.main import get_command

import mahalcli
from mahalcli.cli.app import app
from mahalcli.gate.metrics import METRICS
from tests.gate.orders import order_log, orders
from tests.gate.tables import deliveries, log
from tests.support import ROOT, X, on_terminal, shell, unstyled, y

PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]
}


def blocks(page, language):
    found = re.findall(f"```{language}\n(.*?)```", PAGES[page], re.DOTALL)
    assert found
    return found


@pytest.fixture(autouse=True)
def as_in_a_checkout():
    # Wine lacks the system call behind the default way of copying.
    shutil.copytree(ROOT / "sample_data", "sample_data", copy_function=shutil.copyfile)


@pytest.mark.parametrize("page", [page for page in PAGES if "```console" in PAGES[page]])
def test_commands_print_what_the_page_shows(page):
    session = "".join(blocks(page, "console")).replace("\\\n", "")
    for command, *shown in (step.splitlines() for step in session.split("$ mahal ")[1:]):
        printed = unstyled(on_terminal(*shlex.split(command)))
        assert not re.search("^(error|warning):", printed, re.MULTILINE)
        assert set(shown) - {"..."} <= {line.rstrip() for line in printed.splitlines()}
    assert all(Path(name).exists() for name in re.findall(r"--(?:plot|html) (\S+)", session))
    for code in re.findall("```python\n(.*?)```", PAGES[page], re.DOTALL):
        assert subprocess.check_output([sys.executable, "-c", code])


@pytest.mark.parametrize("page", ["python.md", "model-file.md"])
def test_the_python_examples_run(page):
    training = "sample_data/train_features.npy", "sample_data/train_labels.npy"
    mahalcli.save(mahalcli.fit(*training), "model.npz")
    assert subprocess.check_output([sys.executable, "-c", "".join(blocks(page, "python"))])


def test_the_recipes_gate_a_day():
    page = "gate-a-table.md"
    Path("mahal.toml").write_text(blocks(page, "toml")[0])
    github, gitlab = map(yaml.safe_load, blocks(page, "yaml"))
    install, check = gitlab["data-check"]["script"]
    monitor = github["jobs"]["data-check"]["steps"][-1]["run"] + " --now 2026-02-16"
    reports = {monitor: "summary", check: gitlab["data-check"]["artifacts"]["reports"]["junit"]}
    past, day = log(range(14)), deliveries(14)
    mahalcli.save(mahalcli.fit(past), "model.npz")
    for code, rows in enumerate([day, day.assign(km=day.km * 1.6)]):
        rows.to_parquet("latest.parquet")
        with closing(sqlite3.connect("shop.db")) as shop:
            pd.concat([past, rows]).to_sql("orders", shop, index=False, if_exists="replace")
        for step, report in reports.items():
            assert shell(f"GITHUB_STEP_SUMMARY=summary SHOP_URL=shop.db; {step}").code == code
            assert ("km is about 1.6 times" in Path(report).read_text(encoding="utf-8")) == code
    # Exit code 1 may be allowed to pass, so a failed installation must not give it.
    assert shell(f"pip() {{ return 1; }}; {install}").code == 2


def test_the_daily_script_posts_only_a_failure():
    posted = []

    class Chat(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

    Path("checks/.venv").mkdir(parents=True)
    Path("checks/daily.sh").write_text(blocks("gate-a-table.md", "bash")[0])
    yesterday = (pd.Timestamp.now() - pd.Timedelta(hours=1)).normalize() - pd.Timedelta(days=1)
    rows = order_log(range(15), lambda day: 60)[["placed", "weight", "shop"]]
    rows["placed"] += yesterday - rows.placed.max().normalize()
    with closing(sqlite3.connect("shop.db")) as shop:
        rows.to_sql("orders", shop, index=False)
    with HTTPServer(("127.0.0.1", 0), Chat) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cron = "env -i PATH=/usr/bin:/bin SHOP_URL=../shop.db"
        cron += f" ALERT_URL=json://127.0.0.1:{server.server_port}"
        for settings, messages in ("", 0), ("[columns.weight]\nmax = 20", 1):
            Path("checks/mahal.toml").write_text(f'delay = "1h"\n{settings}')
            link = f"ln -sfn {Path(sys.executable).parent} checks/.venv/bin"
            done = shell(f"{link}; {cron} bash checks/daily.sh")
            assert (done.code, done.out, len(posted)) == (0, "", messages)
        server.shutdown()
    assert "orders" in posted[0] and "over its maximum" in posted[0]


def test_the_guard_serves_concurrent_requests():
    from werkzeug.serving import make_server

    mahalcli.save(model := mahalcli.fit(X, y), "model.npz")
    names = {"__name__": "guard"}
    exec(blocks("guard-a-classifier.md", "py")[0], names)
    server = make_server("127.0.0.1", 0, names["app"], threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def ask(row):
        with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", "/guard", json.dumps({"rows": [row]}), headers)
            return json.load(connection.getresponse())

    rows = X[:64] * np.tile([1, 3], 32)[:, None]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ask, [*rows.tolist(), [1.5, 2.5]]))
    np.save("secret.npy", X)
    assert names["app"].test_client().post("/guard", json={"rows": "secret.npy"}).status_code == 400
    server.shutdown()
    assert "8" in answers.pop()["error"]
    assert [each["unknown"][0] for each in answers] == mahalcli.score(model, rows).ood.tolist()


def test_a_new_metric_takes_a_few_lines(monkeypatch):
    names = {}
    exec(blocks("development.md", "python")[0], names)
    monkeypatch.setattr("mahalcli.gate.profile.OF_COLUMNS", [metric := names["WEEKENDS"]])
    monkeypatch.setitem(METRICS, metric.name, metric)
    model = mahalcli.fit(order_log(day for day in range(14) if day % 7 < 5), by="none")
    assert "placed falls on a weekend" in mahalcli.check(model, orders(19)).reasons[0]


def test_every_command_and_flag_is_documented():
    for name, command in get_command(app).commands.items():
        assert re.search(f"^## .*mahal {name}", PAGES["commands.md"], re.MULTILINE)
        flags = (flag for option in command.params for flag in option.opts)
        for flag in (flag for flag in flags if flag[0] == "-"):
            assert re.search(rf"(?<![\w-]){flag}(?![\w-])", PAGES["commands.md"]), flag


def test_every_public_name_and_model_array_is_documented():
    for name in set(dir(mahalcli)) - {"__version__"}:
        assert re.search(rf"[`#] ?{name}\b", PAGES["python.md"]), name
    table = mahalcli.fit(log(range(6)))
    verdicts = pd.DataFrame({"row": range(5), "verdict": "bad"})
    for detector in (
        mahalcli.fit(X, y, method="combined", rcond=1e-12, store_rows=50),
        mahalcli.update(table, deliveries(9), verdicts=verdicts),
        mahalcli.calibrate(table, deliveries(9)),
    ):
        mahalcli.save(detector, "model.npz")
        with np.load("model.npz") as model:
            assert [name for name in model.files if f"`{name}`" not in PAGES["model-file.md"]] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    folder = ROOT if page in ("README.md", "CHANGELOG.md") else ROOT / "docs"
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", PAGES[page]):
        assert (folder / target).exists()
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in PAGES[Path(target).name].lower()


def test_the_sample_data_is_what_its_script_makes():
    subprocess.run([sys.executable, "sample_data/make.py", "."], check=True)
    committed = [p for p in Path("sample_data").iterdir() if p.suffix in (".npy", ".txt", ".csv")]
    assert len(committed) == 9
    for path in committed:
        assert Path(path.name).read_bytes() == path.read_bytes()
