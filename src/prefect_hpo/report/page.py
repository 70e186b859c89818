"""The report as one HTML file, with no script and nothing to fetch."""

import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.resources import files

from jinja2 import Environment, Template
from markdown_it import MarkdownIt
from matplotlib.font_manager import findfont

from prefect_hpo.report.cautions import failure_causes
from prefect_hpo.report.contents import Confusion, Report, Residuals
from prefect_hpo.report.leaderboard import importances
from prefect_hpo.report.plots import canvas, errors, parameters, progress, schedules

LEADERS = 10
MOST_OBJECTIVES = 4


def as_html(report: Report) -> str:
    board = report.leaderboard
    with canvas.styled():
        pictures = _pictures(report)
    # Findings may come from anyone's strategy, so they get no HTML, links or images.
    markdown = MarkdownIt("js-default").disable(["link", "image", "autolink", "reference"])
    return _template().render(
        report=report,
        header=board.header,
        started=time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(board.header.started)),
        leaderboard=board.table(LEADERS),
        failures=failure_causes(board.ledger),
        findings={title: markdown.render(text) for title, text in report.findings.items()},
        **pictures,
    )


def _pictures(report: Report) -> dict[str, list[canvas.Picture]]:
    board = report.leaderboard
    sections: dict[str, list[canvas.Picture]] = {"search": [], "holdout": [], "history": []}

    def draw(section: str, plot: Callable[..., canvas.Picture | None], *given: object) -> None:
        with report.part(f"The report's {plot.__name__.replace('_', ' ')} plot"):
            if (picture := plot(*given)) is not None:
                sections[section].append(picture)

    draw("search", progress.progress, board)
    draw("search", progress.learning_curves, board)
    for plot in (schedules.rungs, schedules.family_tree, schedules.race):
        draw("search", plot, board)
    for objective in board.header.objectives[:MOST_OBJECTIVES]:
        draw("search", schedules.pareto_front, board, objective)
    shares: dict[str, float] = {}
    with report.part("The parameters' importances"):
        shares = importances(board)
    # Two pictures share a row, so this one fills the last, or takes a whole one.
    draw("search", parameters.importance, board, shares, len(sections["search"]) % 2 == 0)
    draw("search", parameters.slices, board, shares)
    draw("search", parameters.parallel_coordinates, board, shares)
    with report.part("The report's holdout plots"):
        counts = report.errors()
        if isinstance(counts, Confusion):
            draw("holdout", errors.confusion_matrix, counts)
            draw("holdout", errors.calibration, counts)
        elif isinstance(counts, Residuals):
            draw("holdout", errors.residual_map, counts)
            draw("holdout", errors.residual_spread, counts)
    with report.part("The study's history"):
        draw("history", progress.history, report.retunes(), board.metric)
    return sections


@cache
def _template() -> Template:
    source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return Environment(autoescape=True, trim_blocks=True).from_string(source)


def warm_up() -> None:
    """Pay for fonts and the template now, so that the first report does not."""
    _template()
    findfont("DejaVu Sans")
    import_module("matplotlib.backends.backend_svg")
