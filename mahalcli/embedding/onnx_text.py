"""The default encoder of texts on onnxruntime, which starts far sooner than torch does."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from mahalcli.arrays import Array, blocks, members_of, unit_rows
from mahalcli.embedding.pieces import Encode, InPieces
from mahalcli.engines.threads import usable_cpus
from mahalcli.errors import MahalError, listed
from mahalcli.schema import EncoderRecord

DEFAULT = EncoderRecord(
    "sentence-transformers/all-MiniLM-L6-v2",
    revision="1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    weights="83aaebc5c36d",
    kind="text",
)
# The same weights, exported. A folder serves if it holds these files with these digests.
EXPORT, EXPORT_REVISION = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
FILES = {"onnx/model.onnx": "759c3cd2b7fe7e93933a", "tokenizer.json": "da0e79933b9ed51798a3"}
MOST_TOKENS = 256  # of one piece, with the two that mark its ends
BATCH_TOKENS = 512  # small batches stay within the processor's cache


def is_default(name: str) -> bool:
    return name in (DEFAULT.encoder, f"{DEFAULT.encoder}@{DEFAULT.revision}")


def is_export(name: str) -> bool:
    paths = {Path(name, file): digest for file, digest in FILES.items()}
    return all(
        path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest().startswith(digest)
        for path, digest in paths.items()
    )


def _downloaded() -> list[str]:
    from huggingface_hub import hf_hub_download

    try:
        return [hf_hub_download(EXPORT, file, revision=EXPORT_REVISION) for file in FILES]
    except Exception as error:  # of the network or of the cache
        raise MahalError(
            f"Cannot fetch {EXPORT}: {str(error).strip().partition(chr(10))[0].rstrip('.')}.",
            f"Give --encoder a folder with its {listed(FILES)}.",
        ) from error


def load_onnx(name: str) -> tuple[EncoderRecord, Encode]:
    import onnxruntime
    from tokenizers import Tokenizer

    folder = None if is_default(name) else Path(name).resolve()
    network, vocabulary = (str(folder / file) for file in FILES) if folder else _downloaded()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # batches side by side are quicker than each on all cores
    session = onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.no_padding()
    tokenizer.no_truncation()

    def forward(ids: Array) -> Array:
        inputs = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        return unit_rows(session.run(None, inputs)[0].mean(axis=1))

    def encode(texts: list[str]) -> list[Array]:
        """Texts of one length run together, so nothing is padded."""
        found = (each.ids for each in tokenizer.encode_batch(texts))
        ids = [own[:-1][: MOST_TOKENS - 1] + own[-1:] for own in found]
        lengths = np.array(list(map(len, ids)))
        batches = [
            alike[span]
            for alike in members_of(lengths)
            for span in blocks(len(alike), BATCH_TOKENS // lengths[alike[0]])
        ]
        with ThreadPoolExecutor(int(os.environ.get("OMP_NUM_THREADS") or usable_cpus())) as pool:
            vectors = pool.map(forward, (np.array([ids[k] for k in b], np.int64) for b in batches))
            return [np.concatenate(list(vectors))[np.argsort(np.concatenate(batches))]]

    def spans(text: str) -> Any:
        return tokenizer.encode(text, add_special_tokens=False).offsets

    record = DEFAULT._replace(folder=str(folder) if folder else None)
    return record, InPieces(encode, spans, MOST_TOKENS - 2)
