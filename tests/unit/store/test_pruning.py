"""Which runs make way when the store is too large."""

import pytest

from whydied.store.store import Store, recording


class TestPruning:
    @pytest.mark.parametrize(("keep_bytes", "kept"), [(3500, ["1", "4", "5"]), (0, ["1", "5"])])
    def test_size_spares_the_latest_run_and_live_ones(self, tmp_path, keep_bytes, kept):
        store = Store(tmp_path / "store")
        for _ in range(5):
            (store.new_run() / "core").write_bytes(b"x" * 1000)

        with recording(store.find("1")):
            store.prune(keep_bytes=keep_bytes)

        assert [run.name for run in store.runs()] == kept

    def test_runs_without_a_death_go_first_but_for_the_latest_of_them(self, tmp_path):
        store = Store(tmp_path / "store")
        good, killed = b'{"event":"finished"}\n', b'{"event":"started"}\n'
        bad = b'{"event":"ending"}\n' + good
        for events in (bad, killed, good, bad, good, bad):
            (store.new_run() / "events.jsonl").write_bytes(events)
        store.note_no_death("4")

        store.prune(keep_runs=4)
        assert [run.name for run in store.runs()] == ["1", "2", "5", "6"]

        store.prune(keep_runs=2)
        assert [run.name for run in store.runs()] == ["5", "6"]
