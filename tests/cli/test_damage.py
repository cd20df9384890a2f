"""A damaged file gives a result or a message, and never a traceback."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from scipy import sparse

from suremeans.inputs.array_files import read_array
from suremeans.inputs.images import read_image
from suremeans.inputs.paths import InputFile
from suremeans.inputs.tables.formats import from_files

X = np.random.default_rng(0).integers(256, size=(20, 4), dtype=np.uint8)
FRAME = pd.DataFrame({"x": X[:, 0], "c": pd.Categorical(["ab", "cd"] * 10), "v": list(X)})


def array(name):
    return read_array(InputFile(name))


def table(name):
    return from_files([InputFile(name)], None, (), 1 << 20).sample.cells.rows()


FILES = {
    "a.npy": (lambda name: np.save(name, X), array),
    "dense.npz": (lambda name: np.savez_compressed(name, X), array),
    "sparse.npz": (lambda name: sparse.save_npz(name, sparse.csr_array(X)), array),
    "a.parquet": (lambda name: FRAME.to_parquet(name, compression=None), table),
    **{f"a.{kind}": (Image.fromarray(X).save, read_image) for kind in ("png", "gif", "tif", "jpg")},
}


@pytest.mark.parametrize("name", FILES)
def test_damage_ends_in_a_message(run, name):
    (save, read), rng, messages = FILES[name], np.random.default_rng(0), []
    save(name)
    whole = Path(name).read_bytes()
    for at in rng.integers(len(whole), size=25):
        for damaged in whole[:at], whole[:at] + rng.bytes(2) + whole[at + 2 :]:
            Path(name).write_bytes(damaged)
            try:
                read(name)
            except ValueError as error:
                messages.append(str(error))
    assert len(messages) > 10
    assert all(message.startswith(name) for message in messages)


def test_parquet_that_decodes_but_is_wrong(run):
    pq.write_table(pa.table({"c": pa.array([b"\xff"]).view(pa.string())}), "a.parquet")
    assert 'a.parquet: column "c" cannot be read' in run("fit a.parquet", 1).err
    plainly = {"compression": None, "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"c": ["one"]}), "a.parquet", write_page_checksum=True, **plainly)
    Path("a.parquet").write_bytes(Path("a.parquet").read_bytes().replace(b"one", b"two"))
    assert "a.parquet is damaged" in run("fit a.parquet", 1).err


@pytest.mark.parametrize("options", ["", "--memory 1G"])
def test_a_footer_that_contradicts_itself(run, options):
    pq.write_table(pa.table({"name": ["a", "b"]}), "a.parquet", store_schema=False)
    optional, required = b"\x25\x02\x18\x04name", b"\x25\x00\x18\x04name"
    Path("a.parquet").write_bytes(Path("a.parquet").read_bytes().replace(optional, required))
    assert "a.parquet is damaged" in run(f"fit a.parquet {options}", 1).err
