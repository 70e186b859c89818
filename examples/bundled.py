"""Tables that ship with scikit-learn, as data sources."""

from sklearn.datasets import load_breast_cancer


def breast_cancer():
    """Wolberg, Street and Mangasarian's Wisconsin diagnostic data: 569 tumours, 30 measurements."""
    data = load_breast_cancer(as_frame=True)
    return data.data.assign(diagnosis=data.target_names[data.target])
