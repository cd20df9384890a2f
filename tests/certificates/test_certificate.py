"""Saving, loading and verifying."""

import contextlib
import functools
import io
import json
from dataclasses import replace

import numpy as np
import pytest
import reference

from suremeans import Certificate, CertificateError, certify
from suremeans.certificates.check.methods import CHECKS


@functools.cache
def made(d):
    rng = np.random.default_rng(d)
    X = reference.blobs(rng, 60, d, k=3)
    return X, certify(X, X[:4], sample_weight=rng.random(60), time_limit=0.3)


@pytest.mark.parametrize(("d", "name"), [(1, "totals"), (2, "prices"), (20, "values")])
def test_a_saved_certificate_verifies_and_an_altered_one_does_not(d, name, tmp_path):
    X, original = made(d)
    original.save(tmp_path / "proof")
    loaded = Certificate.load(tmp_path / "proof")
    assert repr(loaded) == repr(original)
    assert loaded.verify(X.tolist(), original.sample_weight)

    for factor in (0.9, 1.1, np.nan):
        altered = {**loaded.multipliers, name: loaded.multipliers[name] * factor}
        with pytest.raises(CertificateError, match="NaN" if np.isnan(factor) else "prove"):
            replace(loaded, multipliers=altered).verify(X)
    for change, message in [
        ({"multipliers": {**loaded.multipliers, name: np.ones(3)}}, "malformed"),
        ({"multipliers": {}}, "malformed"),
        ({"lower_bound": loaded.lower_bound * 1.0001}, "prove"),
        ({"cost": loaded.cost * 0.999}, "cost"),
        ({"k": 3}, "cost"),
        ({"sample_weight": None}, "other data"),
    ]:
        with pytest.raises(CertificateError, match=message):
            replace(loaded, **change).verify(X)


def test_whole_numbers_cannot_wrap_around_into_a_false_proof():
    X = [[0], [1], [9], [10]]
    totals = np.array([-1, -1, -1, -1, 1]) * 9 * 10**18  # their differences overflow int64
    multipliers = {"totals": totals, "penalty": np.array(1e3)}
    forged = replace(certify(X, X[:2]), multipliers=multipliers, lower_bound=1.7999999e19)
    with pytest.raises(CertificateError, match="totals has the wrong type"):
        forged.verify(X)


def test_a_check_that_could_not_end_is_refused():
    X, certificate = made(2)
    endless = {**certificate.multipliers, "slack": np.array(-1.0)}
    with pytest.raises(CertificateError, match="slack is negative"):
        replace(certificate, multipliers=endless).verify(X)


def test_a_false_level_cannot_keep_the_check_going():
    X = np.random.default_rng(0).normal(size=(8, 4))
    certificate = certify(X, X[:3], time_limit=0.5)
    own = certificate.multipliers
    for factor in 1, 3:
        endless = {"prices": factor * own["prices"], "level": -own["level"], "slack": np.array(0.0)}
        with pytest.raises(CertificateError, match="prove"):
            replace(certificate, multipliers=endless).verify(X)


def alterations(array):
    yield from (-array, 0 * array, 3 * array, array * 10**15, array.astype(str), array[None], None)
    if array.ndim:
        yield from (array[::-1], array[:0], array[:1], array[0], np.repeat(array, 2, axis=0))


@pytest.mark.parametrize("d", [1, 2, 20])
def test_no_alteration_crashes_or_proves_more(d):
    X, original = made(d)
    changes = [{"method": method} for method in [*CHECKS, "other"]]
    changes += [{"k": k} for k in (-1, 0, 10**30, None)]
    for name in "centers", "sample_weight":
        changes += [{name: altered} for altered in alterations(getattr(original, name))]
    for name, array in original.multipliers.items():
        changes += [{"multipliers": {**original.multipliers, name: a}} for a in alterations(array)]
    for change in changes:
        with pytest.raises(CertificateError):  # no bound can pass the cost of some centres
            replace(original, lower_bound=1.01 * original.cost, **change).verify(X)
        with contextlib.suppress(CertificateError):
            replace(original, **change).verify(X)


def test_a_check_that_would_take_a_vast_matrix_is_refused():
    X = np.zeros((20_000, 2))
    ends = {"member_ends": np.array([20_000]), "value_ends": np.array([40_000])}
    part = {"members": np.arange(20_000), "copies": np.ones(20_000, int), "values": X.ravel()}
    with pytest.raises(CertificateError, match="too many rows"):
        replace(certify(X, X[:2]), method="pairs", multipliers=part | ends).verify(X)
    with pytest.raises(CertificateError, match="wide rows"):
        replace(certify(X.T, X.T), method="spectral").verify(X.T)


def test_any_damaged_byte_is_refused_or_harmless(tmp_path):
    (X, original), path = made(2), tmp_path / "proof.npz"
    original.save(path)
    np.savez_compressed(path, **np.load(io.BytesIO(path.read_bytes())))
    whole = path.read_bytes()
    for at in range(0, len(whole), 11):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        with contextlib.suppress(CertificateError):
            loaded = Certificate.load(path)
            assert loaded.verify(X)
            assert loaded.lower_bound == original.lower_bound


def test_other_data_is_refused():
    X, certificate = made(2)
    nudged = X.copy()
    nudged[7, 1] = np.nextafter(nudged[7, 1], 0)
    for other in (nudged, X[1:], X[::-1], X.ravel()):
        with pytest.raises(CertificateError, match="other data"):
            certificate.verify(other)
    with pytest.raises(CertificateError, match="other weights"):
        certificate.verify(X, np.ones(60))


def test_damaged_and_newer_files_are_explained(tmp_path):
    path = tmp_path / "proof.npz"
    made(1)[1].save(path)
    whole, arrays = path.read_bytes(), dict(np.load(path))
    flipped = bytearray(whole)
    flipped[whole.index(arrays["centers"].tobytes())] ^= 1
    for content in (b"", b"x,y\n1,2\n", whole[:-30], flipped):
        path.write_bytes(content)
        with pytest.raises(CertificateError, match="damaged"):
            Certificate.load(path)
    np.savez(path, **arrays | {"centers": np.array([{}], object)})
    with pytest.raises(CertificateError, match="damaged"):
        Certificate.load(path)
    np.savez(path, header=json.dumps(json.loads(str(arrays["header"])) | {"version": 2}))
    with pytest.raises(CertificateError, match="version 2"):
        Certificate.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(file, **_):
        file.write(b"half")
        raise OSError("disk full")

    path = tmp_path / "proof.npz"
    path.write_text("old")
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="disk full"):
        made(1)[1].save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_the_sentence_rounds_up_and_states_its_limits():
    base = replace(made(1)[1], lower_bound=100.0)
    tight, loose = str(replace(base, cost=100.401)), str(replace(base, cost=125.01, method="pairs"))
    assert "at most 0.41%" in tight
    assert "k = 4 and this scaling" in tight
    assert "meaningful" in tight
    assert "no tight bound" not in tight
    assert "at most 26%" in loose
    assert "no tight bound" in loose
