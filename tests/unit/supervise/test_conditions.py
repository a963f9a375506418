"""The library that pauses threads joins the other preloads, or its absence is told."""

from whydied import native
from whydied.supervise.launch.imitation.confinement import Confinement
from whydied.supervise.launch.plan import preload_pauses


def test_library_joins_those_that_are_preloaded_already(tmp_path, monkeypatch):
    monkeypatch.setattr(native, "library", lambda name: tmp_path / f"lib{name}.so")
    confinement = Confinement()
    confinement.variables["LD_PRELOAD"] = "cpus-3.so"
    preload_pauses(confinement, tmp_path)

    assert (confinement.variables["LD_PRELOAD"], confinement.caveats) == (f"cpus-3.so:{tmp_path}/libpause.so", {})


def test_missing_library_is_told_with_its_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(native.building, "FOLDER", tmp_path)
    (tmp_path / "libpause.missing").write_text("there was no compiler")
    confinement = Confinement()
    preload_pauses(confinement, tmp_path)

    assert not confinement.variables
    assert "there was no compiler" in confinement.caveats["--pause-threads"]
