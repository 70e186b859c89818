import html
import re

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from sklearn.metrics import confusion_matrix

from prefect_hpo.core.jobs import Result
from prefect_hpo.core.problem import Resource
from prefect_hpo.core.text import Table
from prefect_hpo.report.contents import Retune, confusion, residuals
from prefect_hpo.report.leaderboard import importances
from prefect_hpo.report.page import as_html
from prefect_hpo.report.plots import progress

COMMON = {"Progress", "Parameter importance", "Slices", "Parallel coordinates"}
EPOCHS = {"resource": Resource("iterations", 1, 27)}


def pictures(page):
    return set(re.findall(r"<h3>([^<]*)</h3>\s*<svg", page))


@pytest.mark.parametrize(
    ("strategy", "settings", "own"),
    [
        ("random", {}, set()),
        ("hyperband", EPOCHS, {"Learning curves", "Rungs"}),
        ("pbt", EPOCHS, {"Learning curves", "Family tree"}),
        ("irace", {}, {"The race"}),
        ("random", {"objectives": ("size",)}, {"Pareto front"}),
    ],
)
def test_each_kind_of_search_gets_its_own_pictures(simulate, strategy, settings, own):
    report = simulate(strategy, 240 if strategy == "pbt" else 60, **settings)

    page = as_html(report)

    assert pictures(page) == COMMON | own and not report.gaps
    assert all(f"<h2>{title}</h2>" in page for title in report.findings)
    assert not re.search(r'<script|<link|src=|href="[^#]|url\([^#]', page)
    shares = importances(report.leaderboard)
    assert next(iter(shares)) == "rate" and sum(shares.values()) == pytest.approx(1)


def test_the_rungs_are_those_of_successive_halving(simulate):
    page = as_html(simulate("successive_halving", 27, **EPOCHS))

    rungs = re.search(r"(?s)<h3>Rungs.*?</svg>", page)[0]
    assert re.findall(r">(\d+)</text>", rungs)[-4:] == ["27", "9", "3", "1"]


@pytest.mark.parametrize("trials", [1, 2, 12])
@pytest.mark.parametrize("loss", [lambda n: 0.0, lambda n: -1e300 * n, lambda n: 10.0 ** (-9 * n)])
def test_few_trials_and_extreme_scores_leave_no_gap(simulate, trials, loss):
    space = {"kind": ["a", None], "x": {"low": 1, "high": 99, "when": {"kind": "a"}}, "one": [3]}
    report = simulate("random", trials, space, lambda job: Result(loss(job.number)))

    assert "Leaderboard" in as_html(report) and not report.gaps


def test_the_page_stops_growing_with_the_trials(simulate):
    small, large = (len(as_html(simulate("random", trials))) for trials in (1000, 4000))

    assert large < 1.05 * small < 600_000


def test_users_text_stays_text_whatever_matplotlibs_settings(simulate):
    name, option, label = "<i>$a_{$&amp;", "</svg><b>$\\x$", "_<u>$^$ 日本"
    space = {name: {"low": 0.0, "high": 1.0}, "kind": [option, "b"]}
    report = simulate("random", 20, space, lambda job: Result(job.params[name], seconds=1))
    codes = np.arange(60) % 2
    report.errors = lambda: confusion(["a", label], codes, codes, np.eye(2)[codes], 1)
    report.headline = report.lead = option
    report.cautions, report.facts = [option], [(name, option)]
    report.findings = {option: f"{option} ![x](picture.png) [x](page.html) **strong**"}

    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        page = as_html(report)
        assert matplotlib.rcParams["text.usetex"]

    assert not report.gaps and "<strong>strong</strong>" in page
    assert not re.search("<(i|b|u|img|a)[ >]", page)
    drawn = [html.unescape(text) for text in re.findall(r">([^<]*)</text>", page)]
    assert {name, label} <= set(drawn) and any(text.startswith("</sv") for text in drawn)


@given(st.text("ab1 _*`~[]()<>|&#!$\\:/@.;\n-", min_size=1).filter(str.strip))
def test_markdown_shows_any_text_as_it_is(text):
    rendered = MarkdownIt("js-default", {"html": True}).render(Table(["x"], [[text]]).as_markdown())

    (cell,) = re.findall("<td>([^<]*)</td>", rendered)
    assert html.unescape(cell) == " ".join(text.split())


def test_a_plot_that_fails_costs_only_itself_and_is_said(simulate, monkeypatch):
    def learning_curves(board):
        raise KeyError("a cell of some row")

    monkeypatch.setattr(progress, "learning_curves", learning_curves)
    report = simulate("random", 12)
    report.retunes = lambda: [Retune(1e9 * day, 0.5, (0.4, 0.6), None, "first") for day in (1, 2)]

    page = as_html(report)

    assert pictures(page) == COMMON | {"History of the study"}
    assert report.gaps == ["The report's learning curves plot could not be made (KeyError)."]
    assert report.gaps[0] in html.unescape(page) and "some row" not in page


def test_holdout_counts_match_scikit_learn_and_stay_small():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(3), 6000)
    truth = (rng.random((6000, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    predicted = probabilities.argmax(axis=1)

    few = confusion(list("abc"), truth, predicted, probabilities, 1)
    many = confusion(list(map(str, range(50))), *rng.integers(50, size=(2, 900)), None, 1)

    assert (few.counts == confusion_matrix(truth, predicted)).all()
    assert few.calibration[:, 1] == pytest.approx(few.calibration[:, 0], abs=0.07)
    assert many.counts.shape == (12, 12) and many.counts.sum() == 900


@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_residuals_count_every_row_on_its_side_of_zero(simulate, spread):
    predicted = spread * np.random.default_rng(0).normal(size=500)
    report = simulate("random", 1)
    report.errors = lambda: residuals(predicted + 2, predicted)

    assert report.errors().counts[:, -1].sum() == 500
    assert pictures(as_html(report)) == {"Residuals", "Spread of the errors"}
