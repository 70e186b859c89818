import numpy as np
import pytest
from gate_helpers import Entrant, sales
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer, mean_pinball_loss

SALES = sales(3000)


def cost(truth, said):
    """A missed case costs 100, and a false alarm 1."""
    return np.mean(100 * (truth > said) + (truth < said))


def test_the_dummy_flags_everyone_where_that_is_cheapest():
    table = SALES.assign(y=(SALES.y > 2.4).astype(int))
    new = Entrant(table, LogisticRegression(), metric=make_scorer(cost, greater_is_better=False))
    assert new.challenger.dummy_score == pytest.approx(table.y[new.split.holdout].mean() - 1)
    assert not new.challenger.beats_dummy


def test_the_dummy_of_a_pinball_loss_is_its_quantile():
    new = Entrant(SALES, metric=make_scorer(mean_pinball_loss, alpha=0.9, greater_is_better=False))
    truth, quantile = SALES.y[new.split.holdout], SALES.y[new.split.search].quantile(0.9)
    loss = mean_pinball_loss(truth, np.full(len(truth), quantile), alpha=0.9)
    assert new.challenger.dummy_score == pytest.approx(-loss, rel=0.02)


@pytest.mark.parametrize(
    "scorer",
    [
        lambda model, x, y: model.score(x, y),
        lambda model, x, y: -np.abs(model.predict(x.copy()) - y).mean(),
        lambda model, x, y: -np.abs(model.predict(x[x.a > 0]) - y[x.a > 0]).mean(),
    ],
)
def test_a_scorer_may_get_its_predictions_in_any_way(scorer):
    table = sales(400)
    assert Entrant(table, metric=scorer).challenger.beats_dummy
    assert not Entrant(table.assign(y=table.y.values[::-1]), metric=scorer).challenger.beats_dummy
