"""The names of the tags in MLflow. They are part of its records' format."""


class Tag:
    """Every tag that this package writes or reads."""

    # On a search's run, or that of an attempt that made no search
    KIND = "hpo.kind"
    FORMAT = "hpo.format"
    SEARCH = "hpo.search"
    HOLDER = "hpo.holder"
    ALIVE = "hpo.alive"
    DIED = "hpo.died"
    LOGGED = "hpo.logged"
    NO_WINNER = "hpo.no_winner"
    IDENTITY = "hpo.identity"
    STARTED_IN = "hpo.started_in"
    FLOW_RUN = "hpo.flow_run_id"
    FLOW_RUN_COUNT = "hpo.flow_run_count"
    STOPPED_BY = "hpo.stopped_by"
    BEST_TRIAL = "hpo.best_trial"
    SCHEDULE = "hpo.schedule"
    ROWS = "hpo.rows"
    VERSION = "hpo.version"
    SUSPECT = "hpo.suspect"

    # On a trial's run
    TRIAL = "hpo.trial"
    STATE = "hpo.state"
    PARAMS = "hpo.params"
    ERROR = "hpo.error"
    BEST = "hpo.best"
    ALTERNATIVE = "hpo.alternative"

    # On a model version, and the first two also on its search's run
    DECISION = "hpo.decision"
    REASON = "hpo.reason"
    CHAMPION_SCORE = "hpo.champion_score"
    PINNED = "hpo.pinned"
    REPLACED = "hpo.replaced"
    EARLIER = "hpo.earlier_champions"
    DOUBTED = "hpo.doubted"
    OFFERED = "hpo.offered"
    RECIPE_RUN = "hpo.recipe_run"

    # On a champion, and on the run that checked it
    HEALTH = "hpo.health"
    HEALTH_BY = "hpo.health_by"
    HEALTH_REASON = "hpo.health_reason"

    # Followed by a package's name on a search's run, and by a claim's id on the experiment
    PACKAGE_PREFIX = "hpo.version."
    CLAIM_PREFIX = "hpo.turn."

    # MLflow's own
    NOTE = "mlflow.note.content"
    PARENT = "mlflow.parentRunId"
    EXPERIMENT_KIND = "mlflow.experimentKind"
