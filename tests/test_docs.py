"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import inspect
import re
import shutil
from ast import literal_eval
from pathlib import Path

import faiss
import numpy as np
import pytest

import suremeans
from suremeans.cli.main import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
WITH_OWN_TEST = ("README.md", "docs/faiss.md")
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def examples(page):
    """Each Python block, after enough blank lines that a traceback gives the page's line."""
    text = read(page)
    return [
        "\n" * text.count("\n", 0, block.start(2)) + block[2]
        for block in FENCED.finditer(text)
        if block[1] == "python"
    ]


def prose(page):
    return FENCED.sub("", read(page))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(link, page):
    file, _, anchor = link.partition("#")
    target = (ROOT / page).parent / file if file else ROOT / page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a page's examples in order, in a folder of their own, and returns their variables."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)

    def run_page(page):
        names = {"__name__": "__main__"}
        for example in examples(page):
            exec(compile(example, ROOT / page, "exec"), names)
        return names

    return run_page


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p) and p not in WITH_OWN_TEST])
def test_the_examples_run(run, page):
    run(page)


def test_the_readme_finds_and_certifies_the_optimum(run, capsys):
    run("README.md")
    cost, gap = map(float, capsys.readouterr().out.split())
    assert cost == pytest.approx(78.8514, rel=1e-5)
    assert 0 <= gap < 0.001


def test_the_recipes_find_as_many_neighbours_as_faiss_own_training(run):
    names = run("docs/faiss.md")
    X, queries = names["X"], names["queries"]
    truth = faiss.knn(queries, X, 10)[1]

    def recall(index):
        return (index.search(queries, 10)[1][:, :, None] == truth[:, None]).any(axis=1).mean()

    ivf = faiss.index_factory(32, "IVF64,Flat")
    ivf.nprobe = names["ivf"].nprobe
    for ours, theirs in (names["ivf"], ivf), (names["pq"], faiss.IndexPQ(32, 8, 8)):
        theirs.train(X)
        theirs.add(X)
        assert recall(ours) > recall(theirs) - 0.02 > 0.3
    assert np.mean(names["pq"].sa_encode(X) == names["fits"].labels.T) > 0.999


@pytest.mark.parametrize("page", PAGES)
def test_the_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)(.*?)\)", re.sub(r"`[^`]*`", "", prose(page)))
    assert [link for link in links if not resolves(link, page)] == []


def test_the_reference_has_a_row_for_every_public_name():
    rows = set(re.findall(r"^\| `(\w+)", read("docs/api.md"), re.MULTILINE))
    assert {*suremeans.__all__, "fit_table", "lab"} - rows == set()


def test_the_reference_has_the_parameters_of_kmeans_and_their_defaults():
    rows = re.findall(r"^\| `(\w+)` \| `([^`]*)` \|", read("docs/api.md"), re.MULTILINE)
    parameters = inspect.signature(suremeans.KMeans).parameters.values()
    assert {name: literal_eval(text) for name, text in rows} == {
        parameter.name: parameter.default for parameter in parameters
    }


def test_the_reference_has_a_row_for_every_command(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    commands = re.findall(r"^    (\w+)", capsys.readouterr().out, re.MULTILINE)
    rows = re.findall(r"^\| `suremeans (\w+)", read("docs/api.md"), re.MULTILINE)
    assert set(rows) == set(commands)


@pytest.mark.parametrize("page", ["docs/architecture.md", "docs/certificates.md", "docs/search.md"])
def test_the_source_paths_exist(page):
    paths = re.findall(r"`((?!benchmarks|src|tests)[\w/]+(?:/|\.py))`", prose(page))
    assert paths
    assert [path for path in paths if not (ROOT / "src/suremeans" / path).exists()] == []
