import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference

import suremeans

VERSION_1 = Path(__file__).parent / "fixtures" / "version1.model"


def customers(sizes=(90, 60, 30), seed=0):
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(len(sizes)), sizes)
    columns = {
        "age": 20 + 15 * group + rng.normal(size=len(group)),
        "spend": 1000 * (1 + group % 2) + 30 * rng.normal(size=len(group)),
        "plan": np.array(["basic", "plus"])[group % 2],
    }
    return pd.DataFrame(columns), group


@pytest.fixture(scope="module")
def fitted():
    return suremeans.fit_table(customers()[0], 3)


def test_a_saved_model_gives_the_same_labels(fitted, tmp_path):
    frame, group = customers()
    fitted.model.save(tmp_path / "m")
    model = suremeans.load(tmp_path / "m")
    np.testing.assert_array_equal(fitted.labels, group)
    shuffled = frame[["plan", "spend", "age"]].assign(extra=1).rename(columns=str.upper)
    for rows in shuffled, pl.DataFrame(frame.to_dict("list")):
        np.testing.assert_array_equal(model.predict(rows), group)
    np.testing.assert_allclose(model.transform(frame).min(axis=1), fitted.distances)


def test_version_1_still_opens():
    rows = pl.DataFrame(
        {"age": [30, 60, None], "plan": ["basic", "plus", "gone"], "v": [[0.0, 1]] * 3}
    )
    prediction = suremeans.load(VERSION_1).assign(rows)
    assert prediction.labels.tolist() == [0, 2, 0]
    np.testing.assert_allclose(prediction.distances**2, [0, 1, 1.125])


def test_version_2_still_opens():
    model = suremeans.load(VERSION_1.with_name("version2.model"))
    rows = pl.DataFrame({"age": [25, 65, -999], "member": ["False", "True", "True"]})
    prediction = model.assign(rows)
    assert (prediction.labels.tolist(), prediction.filled) == ([1, 0, 0], {"age": 1})
    assert model.unused_number == 3
    dead = pl.DataFrame({"age": [0] * 30, "member": [0, 1] * 15})
    assert 'Column "age" has moved' in model.assign(dead).warnings[0]


def test_a_model_of_bare_centres(tmp_path):
    X = reference.blobs(np.random.default_rng(0), 50, 3, dtype=np.float32)
    for names in None, ["a", "b", "c"]:
        suremeans.Model.from_centers(X[:4], names).save(tmp_path / "m")
        model = suremeans.load(tmp_path / "m")
        for rows in X, pd.DataFrame(X, columns=["a", "b", "c"]):
            reference.assert_nearest(X, X[:4], model.predict(rows))
        with pytest.raises(ValueError, match="has 2 columns"):
            model.predict(X[:, :2])


def test_doubts_about_new_rows(fitted):
    frame = customers(seed=1)[0]
    assert fitted.model.assign(frame).warnings == ()
    with pytest.raises(ValueError, match='no column "spend"'):
        fitted.model.predict(frame.drop(columns="spend"))
    with pytest.warns(UserWarning, match="much further"):
        fitted.model.predict(frame.assign(spend=frame.spend * 1.5))
    frame.loc[0, "plan"] = "gold"
    with pytest.warns(UserWarning, match='not seen .*"gold"'):
        assert fitted.model.predict(frame)[0] == 0


@pytest.mark.parametrize("sizes", [(30, 60, 90), (30, 40, 50, 90), (40, 0, 90)])
def test_alignment_keeps_the_numbers(fitted, sizes):
    frame, group = customers(sizes, seed=2)
    result = suremeans.fit_table(frame, np.count_nonzero(sizes), align_to=fitted.model)
    np.testing.assert_array_equal(result.labels, group)
    np.testing.assert_array_equal(result.model.predict(frame), result.labels)


def test_damage_is_never_read_as_a_model(fitted, tmp_path):
    fitted.save(path := tmp_path / "m")
    whole = path.read_bytes()
    for end in range(0, len(whole), 53):
        path.write_bytes(whole[:end])
        with pytest.raises(ValueError, match="damaged"):
            suremeans.load(path)
    for part in b"basic", fitted.model.cluster_centers_.tobytes():
        path.write_bytes(whole.replace(part, bytes([part[0] ^ 1]) + part[1:]))
        with pytest.raises(ValueError, match="damaged"):
            suremeans.load(path)


@pytest.mark.parametrize(
    ("change", "message"), [({"version": 3}, "newer"), ({"numbers": [0]}, "damaged")]
)
def test_a_newer_or_inconsistent_model_is_refused(tmp_path, change, message):
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(tmp_path / "m", "w") as new:
        new.writestr("model.json", json.dumps(json.loads(old.read("model.json")) | change))
        new.writestr("centers.npy", old.read("centers.npy"))
    with pytest.raises(ValueError, match=message):
        suremeans.load(tmp_path / "m")


def test_an_estimator_saves_its_metric(tmp_path):
    X = reference.blobs(np.random.default_rng(0), 200, 3)
    fitted = suremeans.KMeans(4, metric="cosine", random_state=0).fit(X)
    fitted.save(tmp_path / "m")
    prediction = suremeans.load(tmp_path / "m").assign(X * np.arange(1, 201)[:, None])
    np.testing.assert_array_equal(prediction.labels, fitted.labels_)
    assert (prediction.cost, prediction.warnings) == (pytest.approx(fitted.inertia_), ())


@pytest.fixture(scope="module")
def coded():
    """A table in which -999 stands for some heights, and its model."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"member": rng.integers(0, 2, 300), "height": rng.normal(170, 9, 300)})
    frame.loc[:59, "height"] = -999
    return frame, suremeans.fit_table(frame, 3).model


def test_an_array_is_filled_as_its_table_is(coded):
    frame, model = coded[0][:100].copy(), coded[1]
    frame.loc[[3, 70], "member"] = 7
    expected, found = model.assign(frame), model.assign(frame.to_numpy())
    np.testing.assert_allclose(found.distances, expected.distances)
    assert found.filled == expected.filled == {"member": 2, "height": 60}
    assert found.warnings == (
        'Column "member" has values other than 0 and 1. They count as missing.',
    )
    with pytest.raises(ValueError, match="NaN at row 1, column 1 "):
        model.predict([[0, 170], [1, np.nan]])


def test_a_frame_beside_an_array_is_not_misread(coded):
    frame, model = coded
    X = frame.to_numpy()
    np.testing.assert_array_equal(model.predict([frame[:9], [], X[9:]]), model.predict(frame))
    with pytest.raises(ValueError, match='in its order: "member"'):
        model.predict([frame[["height", "member"]], X])


@pytest.mark.parametrize(
    "damage",
    [
        lambda header: header["features"][1].update(codes=-999),
        lambda header: header["baseline"][1][1].__setitem__(2, 1e6),  # more values than rows
        lambda header: header["baseline"][1].pop(),
        lambda header: header.update(retired=-1),
    ],
)
def test_an_inconsistent_record_of_columns_is_refused(coded, tmp_path, damage):
    coded[1].save(tmp_path / "whole")
    with zipfile.ZipFile(tmp_path / "whole") as old, zipfile.ZipFile(tmp_path / "m", "w") as new:
        damage(header := json.loads(old.read("model.json")))
        new.writestr("model.json", json.dumps(header))
        new.writestr("centers.npy", old.read("centers.npy"))
    with pytest.raises(ValueError, match="damaged"):
        suremeans.load(tmp_path / "m")
