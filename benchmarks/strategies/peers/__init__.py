"""Other libraries' methods, each a function of a `Trainer`, with the problems that it runs on."""

FITS = ["smooth", "surrogate"]
TIMED = ["epochs", "rows"]
PEERS = {
    "optuna_tpe": ("optuna_peers:tpe", FITS),
    "optuna_cma": ("optuna_peers:cma", FITS),
    "optuna_nsga2": ("optuna_peers:nsga2", FITS),
    "scipy_de": ("vector_peers:scipy_de", FITS),
    "optuna_halving": ("optuna_peers:halving", TIMED),
    "optuna_hyperband": ("optuna_peers:hyperband", TIMED),
    "optuna_tpe_hyperband": ("optuna_peers:tpe_hyperband", TIMED),
    "optuna_wilcoxon": ("optuna_peers:wilcoxon", ["racing"]),
    "syne_asha": ("syne_peers:asha", TIMED),
    "syne_bohb": ("syne_peers:bohb", TIMED),
    "syne_pbt": ("syne_peers:pbt", ["schedule"]),
    "dehb_package": ("vector_peers:dehb", TIMED),
    # The slow ones get fewer problems.
    "optuna_gp": ("optuna_peers:gp", ["hartmann6", "lcbench-7593"]),
    "smac_forest": ("smac_peers:forest", ["hartmann6"]),
}
