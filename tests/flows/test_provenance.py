import importlib

from prefect_hpo.study.local_code import LocalCode


def test_a_loaded_module_whose_file_is_gone_is_not_shipped(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("own_kept", "own_deleted"):
        (tmp_path / f"{name}.py").write_text("VALUE = 1")
        importlib.invalidate_caches()
        importlib.import_module(name)
    (tmp_path / "own_deleted.py").unlink()

    shipped = LocalCode(tmp_path).files({}, with_loaded=True)
    assert "own_kept.py" in shipped and "own_deleted.py" not in shipped
