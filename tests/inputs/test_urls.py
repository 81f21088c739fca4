"""A URL stands wherever a path does. The store is moto's S3 server, on loopback."""

import json
import logging
import os
import pickle
import socket
import sys
import threading
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import s3fs
from moto.server import ThreadedMotoServer

import mahalcli
from mahalcli import MahalError
from mahalcli.engines.cluster import Cluster
from mahalcli.inputs import location
from mahalcli.inputs.names import public_name
from mahalcli.storage.atomic import Guard, open_output, write_text
from tests.inputs.support import assert_clean_fit, read
from tests.inputs.test_schema import opened
from tests.support import EXPECTED, X, assert_close, npy_bytes, refusal, run, y


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def endpoint():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    yield f"http://127.0.0.1:{port}"
    server.stop()


@pytest.fixture(autouse=True)
def only_the_mock(endpoint, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    settings = {
        "ENDPOINT_URL": endpoint,
        "ACCESS_KEY_ID": "dummy-id",
        "SECRET_ACCESS_KEY": "dummy-secret",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": "none",
        "SHARED_CREDENTIALS_FILE": "none",
        "MAX_ATTEMPTS": "1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
def store():
    return s3fs.S3FileSystem(use_listings_cache=False)


@pytest.fixture
def bucket(store):
    store.mkdir(name := uuid.uuid4().hex)
    return f"s3://{name}"


def broken_for(*methods):
    call = s3fs.S3FileSystem._call_s3

    async def broken(system, method, *arguments, **options):
        if method in methods:
            raise ConnectionResetError("reset")
        return await call(system, method, *arguments, **options)

    return broken


def test_every_format(store, bucket, monkeypatch):
    frame = pd.DataFrame(X).add_prefix("f").assign(label=y)
    frame.to_parquet("a.parquet")
    frame.to_csv("a.csv.gz", index=False)
    frame.to_json("a.jsonl", orient="records", lines=True, double_precision=15)
    np.savez_compressed("a.npz", x=X, y=y)
    with h5py.File("a.h5", "w") as file:
        file.update({"x": X, "y": y})
    for name in "a.parquet", "a.csv.gz", "a.jsonl", "a.npz", "a.h5":
        store.put_file(name, f"{bucket}/{name}")
        assert_clean_fit(f"{bucket}/{name}")
        with monkeypatch.context() as patch:  # which is not to be called a damaged file
            patch.setattr(s3fs.S3FileSystem, "_call_s3", broken_for("get_object"))
            with pytest.raises(MahalError, match=r"Cannot read .* ConnectionResetError"):
                list(opened(f"{bucket}/{name}").chunks(64))


@pytest.mark.parametrize("pattern", ["set", "set/", "set/*/*.npy", "set/**"])
def test_folders_and_globs(store, bucket, pattern):
    store.pipe({f"{bucket}/set/label={k}/part.npy": npy_bytes(X[y == k]) for k in range(3)})
    store.pipe({f"{bucket}/set/_SUCCESS": b"", f"{bucket}/set/.part.crc": b"x"})
    assert_clean_fit(f"{bucket}/{pattern}")


def test_models_and_outputs(store, bucket):
    store.pipe({f"{bucket}/x/{k}.npy": npy_bytes(X[k::2]) for k in range(2)})
    store.pipe({f"{bucket}/X.npy": npy_bytes(X), f"{bucket}/y.npy": npy_bytes(y)})
    run("fit", f"{bucket}/X.npy", f"{bucket}/y.npy", "-o", model := f"{bucket}/model.npz")
    run("score", f"{bucket}/x", "-m", model, "-o", f"{bucket}/scores/")
    with store.open(f"{bucket}/scores/1.csv") as file:
        assert_close(pd.read_csv(file).score, EXPECTED.max(axis=1)[1::2])
    with pytest.raises(MahalError, match="would be overwritten"):
        mahalcli.write_scores(
            mahalcli.stream_scores(mahalcli.load(model), f"{bucket}/X.npy"), f"{bucket}/X.npy"
        )
    with pytest.raises(MahalError, match="is not a model"):
        mahalcli.save(mahalcli.load(model), f"{bucket}/X.npy")
    assert b"dummy" not in store.cat_file(model) and not list(Path().iterdir())


def test_workers_read_for_themselves(store, bucket):
    store.pipe(f"{bucket}/X.npy", npy_bytes(X))
    with Cluster("local", 1) as engine:
        assert_clean_fit(f"{bucket}/X.npy", y, engine=engine)


def test_a_large_object_is_fetched_in_pieces(store, bucket, monkeypatch):
    rows = np.tile(X, (300, 1))
    store.pipe(f"{bucket}/X.npy", npy_bytes(rows))
    sizes, fetch = [], location._Ranges.readinto
    monkeypatch.setattr(
        location._Ranges, "readinto", lambda *a: sizes.append(fetch(*a)) or sizes[-1]
    )
    assert np.array_equal(read(f"{bucket}/X.npy", 2**14), rows)
    assert max(sizes) <= 2**20 and sum(sizes) < 1.1 * rows.nbytes


def test_a_failed_write_or_a_rival_leaves_the_object_whole(store, bucket, monkeypatch):
    write_text(name := f"{bucket}/report.txt", "first")
    with pytest.raises(KeyboardInterrupt), open_output(name) as output:
        output.write(b"half")
        raise KeyboardInterrupt
    with monkeypatch.context() as patch, pytest.raises(MahalError, match="Cannot write"):
        patch.setattr(s3fs.S3FileSystem, "_call_s3", broken_for("put_object", "upload_part"))
        write_text(name, "lost")
    assert store.cat_file(name) == b"first"
    with (
        pytest.raises(MahalError, match="changed it meanwhile"),
        open_output(name, guard=Guard(name)),
    ):
        write_text(name, "rival")
    assert store.cat_file(name) == b"rival"


def test_a_rival_between_the_check_and_the_upload_is_noticed(store, bucket, monkeypatch):
    name = f"{bucket}/model.npz"
    monkeypatch.setattr(Guard, "check_unchanged", lambda _: store.pipe(name, uuid.uuid4().bytes))
    for _ in "absent", "present":
        with (
            pytest.raises(MahalError, match="changed it meanwhile"),
            open_output(name, guard=Guard(name)) as output,
        ):
            output.write(b"lost")
        assert store.cat_file(name) != b"lost"
    monkeypatch.setattr(Guard, "check_unchanged", lambda _: None)
    with open_output(name, guard=Guard(name)) as output:
        output.write(b"alone")
    assert store.cat_file(name) == b"alone"


def test_an_empty_key_does_not_hide_a_folder(store, bucket):
    store.pipe({f"{bucket}/u/label={k}/part.npy": npy_bytes(X[y == k]) for k in range(3)})
    store.pipe({f"{bucket}/u": b"", f"{bucket}/u/label=1": b""})
    for source in "u", "u/", "u/**", "u/*/*.npy":
        assert_clean_fit(f"{bucket}/{source}")


def test_a_page_is_uploaded_with_its_content_type(store, bucket):
    write_text(name := f"{bucket}/report.html", "<p>")
    assert store.info(name)["ContentType"] == "text/html"


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("https://h/x.csv?X-Amz-Signature=S&by=a@b", "https://h/x.csv"),
        ("https://h:8443/a@b/x.csv#S", "https://h:8443/a@b/x.csv"),
        ("ftp://me:p@s?s/w@h/x.csv", "ftp://h/x.csv"),
        ("postgresql://me:p@ss@h:5432/shop?password=S", "postgresql://h:5432/shop"),
        ("s3://bucket/x.csv?SECRETTOKEN", "s3://bucket/x.csv"),
        ("s3://bucket/a@b/part-?.csv", "s3://bucket/a@b/part-?.csv"),
        ("abfs://logs@account/x.csv", "abfs://logs@account/x.csv"),
        ("what?.csv", "what?.csv"),
    ],
)
def test_a_location_has_one_printable_form(given, shown):
    assert public_name(given) == shown == f"{public_name(given)!r}".strip("'")


def test_an_object_that_changes_is_an_error(store, bucket):
    store.pipe(name := f"{bucket}/X.npy", npy_bytes(X))
    data = opened(name)
    store.pipe(name, npy_bytes(-X))
    with pytest.raises(MahalError, match="changed while it was being read"):
        list(data.chunks(64))


def test_failures_name_their_cause(base, store, bucket):
    with pytest.raises(MahalError, match=f"No such file: {bucket}/gone.npy"):
        read(f"{bucket}/gone.npy")
    with pytest.raises(MahalError, match=r"Cannot write s3://no-bucket/a.txt"):
        write_text("s3://no-bucket/a.txt", "text")
    rule = {"Effect": "Deny", "Principal": "*", "Action": "s3:*", "Resource": "*"}
    store.pipe(f"{bucket}/X.npy", npy_bytes(X))
    store.call_s3("put_bucket_policy", Bucket=bucket[5:], Policy=json.dumps({"Statement": [rule]}))
    with pytest.raises(MahalError, match="access was denied"):
        read(f"{bucket}/X.npy")
    closed = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}
    assert "Could not connect" in refusal("score", f"{bucket}/X.npy", env=closed)
    assert "store" in refusal("score", "X.npy", "-o", "store://b/out/")
    assert not Path("store:").exists()


def test_a_store_that_is_a_file_system(base):
    here = Path.cwd().as_uri()
    write_text(f"{here}/out/a.csv", "1.5,2\n3.5,4\n")
    assert (
        read(f"{here}/out").tolist() == read(f"{here}/out/*.csv").tolist() == [[1.5, 2], [3.5, 4]]
    )


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec.core", None)
    for scheme, package in ("s3", "s3fs"), ("gs", "gcsfs"):
        with pytest.raises(MahalError, match=f"pip install '{package}'"):
            read(f"{scheme}://bucket/X.npy")


class Handler(SimpleHTTPRequestHandler):
    """Serves the working directory, whole files only, to those who have the signature."""

    def send_head(self):
        if "busy" in self.path:
            return self.send_error(503)
        return super().send_head() if "sig=secret" in self.path else self.send_error(403)

    def log_message(self, *arguments):
        pass


def test_a_signed_links_secret_is_never_shown(base):
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=Path.cwd()))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    try:
        site = f"http://127.0.0.1:{server.server_port}"
        mahalcli.save(assert_clean_fit(f"{site}/X.npy?sig=secret", y), "model.npz")
        assert mahalcli.load("model.npz").provenance.inputs == (("X.npy", 300),)
        copy = pickle.loads(pickle.dumps(opened(f"{site}/X.npy?sig=secret")))
        assert np.array_equal(next(copy.chunks(300)).features, X)
        for attempt, cause in (
            (lambda: read(f"{site}/X.npy?sig=wrong-secret"), "access was denied"),
            (lambda: read(f"{site}/gone.npy?sig=secret"), "No such file"),
            (lambda: read(site.replace("//", "//me:secret@") + "/X.npy"), "access was denied"),
            (lambda: read(site.replace("//", "//me:a@secret@") + "/X.npy"), "access was denied"),
            (lambda: read(site.replace("//", "//secret@") + "/X.npy"), "access was denied"),
            (lambda: read(f"{site}/X.npy?secret"), "access was denied"),
            (lambda: read(f"{site}/busy?sig=secret"), "status 503"),
            (lambda: mahalcli.load(f"{site}/gone.npz?sig=secret"), "No model"),
        ):
            with pytest.raises(MahalError, match=cause) as caught:
                attempt()
            assert "secret" not in str(caught.value)
        link = f"{site}/gone.npy?sig=secret"
        told = run("check", link, "--junit", "out.xml", code=2).err + Path("out.xml").read_text()
        told += run("inspect", link, code=2).err + run("score", "X.npy", "-m", link, code=2).err
        assert told.count("gone.npy") >= 4 and "secret" not in told
    finally:
        server.shutdown()
        server.server_close()
