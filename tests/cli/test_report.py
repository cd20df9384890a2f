import html
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageColor

from suremeans.cli.report.charts import color

MARKUP = "<img src=x><script>alert(1)</script>"
BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)


@pytest.fixture
def report(run):
    frame = pd.read_csv("penguins.csv").replace("Gentoo", MARKUP).rename(columns={"year": MARKUP})
    frame["email"] = [f"private{i}@example.org" for i in frame.index]
    frame["tag"] = [f"</title><b>{i}" for i in frame.index]
    frame.to_csv("t.csv", index=False)
    run("fit t.csv -k 2..5 --id tag --report r.html")
    return Path("r.html").resolve()


def test_the_page_is_self_contained_and_keeps_unused_columns_private(report):
    page = report.read_text("utf-8")
    assert html.escape(MARKUP) in page
    assert not re.search(r"<(script|img|link|b)\b|href=|url\(|private\d", page)


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium on PATH")
def test_the_page_in_a_browser(report, tmp_path):
    command = [
        *(BROWSER, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        *(f"--user-data-dir={tmp_path / 'profile'}", "--window-size=1100,1400"),
        *("--dump-dom", "--screenshot=shot.png", report.as_uri()),
    ]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    assert not re.search(r"<(script|img|b)\b", dom)
    assert len(re.findall(r'<circle[^>]* r="3"', dom)) == 344
    assert dom.count('class="chosen"') == 3
    with Image.open("shot.png") as shot:
        below_the_cards = np.asarray(shot.convert("RGB"))[500:]
    for cluster in range(dom.count('class="card"')):
        assert (below_the_cards == ImageColor.getrgb(color(cluster))).all(axis=2).sum() > 50
    assert cluster > 0
