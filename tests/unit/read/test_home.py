import pytest

from whydied.read.home import cache_home

pwd = pytest.importorskip("pwd")


def test_a_user_without_a_home_gets_no_cache_in_the_current_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: {}[uid])

    with pytest.raises(NotADirectoryError):
        cache_home().mkdir(parents=True)
    assert not list(tmp_path.iterdir())
