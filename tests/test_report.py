import base64
import hashlib
import html
import io
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import sbi_abm as sa
from sbi_abm.diagnostics.verdict import Verdict
from sbi_abm.reporting import blocks
from sbi_abm.simulation.runner import Runner
from tests.test_plots import PARTIAL, made_check, made_fit, made_ranking, made_table

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ATTACK = '<b>$x^$</b><script>alert("&")</script>'


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "DOTS_PER_INCH", 40)

    def write(subject, **options):
        sa.report(subject, tmp_path / "page.html", **options)
        return (tmp_path / "page.html").read_text(encoding="utf-8")

    return write


@pytest.fixture(scope="module")
def returns():
    return sa.read_returns("sp500", start="2015")


@pytest.fixture(scope="module")
def posterior():
    return sa.load("garch")


def headings(text):
    return [html.unescape(heading) for heading in re.findall(r"<(?:h2|summary)>(.*?)</", text)]


def images(text):
    return [plt.imread(io.BytesIO(base64.b64decode(png))) for png in re.findall(r'base64,([^"]*)', text)]


def test_a_fit_has_its_verdict_first_and_how_to_repeat_it_last(page, posterior, returns, tmp_path):
    fit, open_figures = posterior.fit(returns, without=["hurst"], seed=7), plt.get_fignums()
    text = page(fit, command="sbi-abm fit sp500 --seed 7")
    first, *middle, last = headings(text)
    assert (first, last) == (f"Verdict: {fit.verdict.status}", "To repeat this run")
    assert {"Parameters", "Which moments drive the answer?", "The distance and its noise"} <= set(middle)
    assert [image.std() > 0.05 for image in images(text)] == [True] * 6
    recipe = html.unescape(text.partition(last)[2])
    for needed in (
        *(
            "sbi-abm fit sp500 --seed 7",
            returns.attrs["read"],
            hashlib.sha256(returns.to_numpy().tobytes()).hexdigest(),
        ),
        *("garch", *map(str, fit.task.prior.values()), *fit.used, "left out</dt><dd>hurst", "seed</dt><dd>7"),
        *(f"sbi_abm {sa.__version__}", f"numpy {np.__version__}"),
    ):
        assert needed in recipe
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', text))
    assert plt.get_fignums() == open_figures and [path.name for path in tmp_path.iterdir()] == ["page.html"]


def test_a_rejected_fit_shows_the_cause_and_the_facts_but_no_estimate(page, posterior, returns):
    fit = posterior.fit(returns / 100)
    text = page(fit)
    assert headings(text) == ["Verdict: rejected", "The facts in numbers", "To repeat this run"]
    assert fit.verdict.explanation in html.unescape(text) and "out of reach</td>" in text


def test_every_simulating_method_has_a_page_and_they_can_be_compared(page, returns):
    task = sa.Task(sa.model(a=sa.Uniform(0.1, 3))(made_fit().task.model.function), ["variance", "mean_abs"])
    series = pd.Series(task.replace(length=100).paths({"a": 1})[0])
    fits = [sa.fit(task, series, method, budget=600, threads=1) for method in ("abc", "smc", "msm", "surrogate")]
    for fit in fits:
        found = headings(page(fit))
        assert ("Convergence" in found, "Sensitivity" in found) == (fit.method != "abc", fit.method == "msm")
    text = page(fits)
    assert len(images(text)) == 1 and all(f"<h3>{fit.method}</h3>" in text for fit in fits)


def test_a_slow_model_spends_few_paths_and_draws_no_surface(page, monkeypatch):
    spent, moments = [], Runner.moments
    monkeypatch.setattr(
        Runner, "moments", lambda self, theta, *a, **k: spent.append(len(theta)) or moments(self, theta, *a, **k)
    )
    fit = made_fit()
    assert "The distance and its noise" not in headings(page(fit))
    assert 0 < sum(spent) <= fit.simulations / 20


def test_partial_and_unchecked_fits_say_so_and_the_gravest_verdict_colours_a_comparison(page):
    fit = made_fit({"a": sa.Uniform(0, 2)})
    assert "not a calibrated interval" in page(replace(fit, verdict=PARTIAL))
    assert headings(page(replace(fit, verdict=Verdict("unchecked"))))[0] == "Verdict: unchecked"
    rejected = replace(fit, draws=fit.draws[:0], estimate=fit.estimate * np.nan, verdict=Verdict("rejected"))
    text = page({"ours": fit, "theirs": rejected})
    assert headings(text)[0] == "Verdict: consistent, rejected" and 'id="verdict" class="rejected"' in text


def test_published_moments_of_a_level_series_stand_in_for_it(page):
    walk = sa.model(observes="levels", a=sa.Uniform(0.1, 3))(made_fit().task.model.function)
    text = page(sa.fit_abc(walk, sa.Observed({"variance": 1.25}, 100), budget=300, threads=1))
    assert "variance = 1.25" in text and "SHA-256" not in text and len(images(text)) == 4


def test_a_fit_whose_model_is_absent_keeps_what_needs_no_simulation(page):
    fit = made_fit()
    text = page(replace(fit, task=sa.Task.from_record(fit.task.to_record())))
    assert "Not drawn" in text and "Supply it on loading" in text and len(images(text)) == 2


def test_rankings_checks_and_tables_open_with_their_conclusions(page):
    for subject in (made_ranking(), made_ranking(None), made_check()):
        text = page(subject)
        assert headings(text)[0] == subject.conclusion and len(images(text)) == 1
    text = page(made_table())
    assert headings(text)[0] == "Verdicts: 2 consistent, 3 partial, 1 rejected" and "The lines break" in text
    assert "1,235</td>" in page(pd.DataFrame({"seconds": [1234.56]}))


def test_a_table_of_fits_draws_the_assets_that_could_be_read(page, posterior, returns):
    assets = {"指数": returns, "stub": returns[:5]}
    rolled, whole = page(posterior.fit_many(assets, 500, 250)), page(posterior.fit_many(assets))
    assert "指数 through time" in headings(rolled) and "too short" in rolled and len(images(rolled)) == 1
    misread = page(posterior.fit_many((returns / 100).rename("日経"), 500, 250))
    assert "<p>日経: " in misread and "Every row was rejected" in misread and not images(misread)
    assert "Asset by asset" in headings(whole) and len(images(whole)) == 1


def test_names_stay_text(page):
    fit = made_fit({ATTACK: sa.Uniform(0, 2)}, name=ATTACK)
    fit.observed.series.attrs["read"] = ATTACK
    plain = pd.DataFrame({ATTACK: [ATTACK]}, pd.Index([ATTACK], name=ATTACK))
    for subject in (fit, {ATTACK: fit}, made_table(ATTACK, ATTACK), made_ranking(ATTACK), plain):
        text = page(subject, command=ATTACK)
        assert "<b>" not in text and "<script" not in text and html.unescape(text).count(ATTACK) >= 3


def test_wrong_input_leaves_an_earlier_page_as_it_was(page, tmp_path):
    before = page(pd.DataFrame({"a": [1]}))
    for wrong in ("fit", [], [1]):
        with pytest.raises(sa.InputError, match="Expected"):
            page(wrong)
    assert (tmp_path / "page.html").read_text() == before
    with pytest.raises(sa.InputError, match="folder is missing"):
        sa.report(made_fit(), tmp_path / "absent" / "page.html")


# A headless window cannot be as narrow as a phone, but a frame can.
FRAMES = """<body><script>
function measure(frame) {{
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  document.body.append(Object.assign(document.createElement("output"), {{textContent: JSON.stringify({{
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    verdict: page.getElementById("verdict").getBoundingClientRect().top,
    images: all("img").filter(image => image.naturalWidth > 0 && image.width > 280).length,
    injected: all("b, script").length,
  }})}}));
}}
</script>
<iframe width="1200" height="800" onload="measure(this)" srcdoc="{0}"></iframe>
<iframe width="360" height="640" onload="measure(this)" srcdoc="{0}"></iframe>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_fits_a_desktop_and_a_phone(page, tmp_path):
    text = page(made_fit(name=ATTACK), command="sbi-abm fit " + "long_name" * 30)
    (tmp_path / "frames.html").write_text(FRAMES.format(html.escape(text)), encoding="utf-8")
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags = [
        "--headless",
        "--no-first-run",
        f"--user-data-dir={tmp_path / 'profile'}",
        *(f"--disable-{x}" for x in quiet),
    ]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = ["chromium", *flags, "--dump-dom", (tmp_path / "frames.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    measured = [json.loads(found) for found in re.findall(r"<output>(.*?)</output>", shown)]
    assert [(one["overflow"], one["images"], one["injected"]) for one in measured] == [(0, 4, 0)] * 2
    assert all(one["verdict"] < 300 for one in measured)
