import importlib
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import pytest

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


def folder_with(parent, value, **modules):
    (folder := parent / str(value)).mkdir()
    for name, text in {"own_helper": "VALUE = {}", **modules}.items():
        (path := folder / f"{name.replace('__', '/')}.py").parent.mkdir(exist_ok=True)
        path.write_text(text.format(value))
    return folder


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("own_main:value", "from own_helper import VALUE\ndef value(): return VALUE"),
        ("own_main.value", "def value():\n    import own_helper\n    return own_helper.VALUE"),
        ("own_pack.main:value", "def value():\n    from .part import VALUE\n    return VALUE"),
    ],
)
def test_each_folder_has_its_own_modules_and_the_process_keeps_none(tmp_path, path, text):
    files = {"own_main": text, "own_pack__main": text, "own_pack__part": "VALUE = {}"}
    before = list(sys.path), list(sys.meta_path)
    codes = [LocalCode(folder_with(tmp_path, value, **files)) for value in range(6)]
    with ThreadPoolExecutor(6) as threads:
        functions = list(threads.map(lambda code: code.load(path), codes))
        assert list(threads.map(lambda function: function(), functions)) == list(range(6))
    assert (sys.path, sys.meta_path) == before
    assert not {"own_main", "own_helper", "own_pack"} & sys.modules.keys()


def test_the_callers_module_of_the_same_name_is_neither_used_nor_replaced(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(folder_with(tmp_path, 1))
    theirs = importlib.import_module("own_helper")
    assert LocalCode(folder_with(tmp_path, 2)).load("own_helper:VALUE") == 2
    with LocalCode(tmp_path / "1").active("own_helper:VALUE"):
        assert importlib.import_module("own_helper") is theirs
    assert sys.modules.pop("own_helper") is theirs


def test_a_stray_file_does_not_replace_an_installed_package(tmp_path):
    main = "import colorsys, xlwt\nNAMES = colorsys.rgb_to_hsv, xlwt.Workbook"
    folder = folder_with(tmp_path, 1, own_main=main, xlwt="1 / 0", colorsys="1 / 0")
    assert len(LocalCode(folder).load("own_main:NAMES")) == 2


def test_a_module_is_run_once_for_a_study_and_pickled_by_name(tmp_path):
    main = "import threading\nLOCK = threading.Lock()\ndef value():\n    with LOCK: return {}"
    code = LocalCode(folder_with(tmp_path, 7, own_main=main))
    assert code.load("own_main:LOCK") is code.load("own_main.LOCK")
    with code.pickling():
        assert pickle.loads(cloudpickle.dumps(code.load("own_main:value")))() == 7
