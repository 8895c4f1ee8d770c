"""Lock files, whose folder every process removes when it is the last to leave."""

import os

import pytest

from flue.store.locks import LockFile


def test_a_lock_is_taken_although_another_process_makes_and_removes_its_folder(tmp_path, monkeypatch):
    def lose_the_race_once(*_):
        monkeypatch.undo()
        raise FileExistsError

    monkeypatch.setattr(os, "mkdir", lose_the_race_once)
    lock = LockFile(tmp_path / "run.db-locks/name")
    lock.acquire()
    lock.close()
    assert lock.path.exists()


def test_a_broken_link_in_place_of_the_folder_is_an_error(tmp_path):
    (tmp_path / "run.db-locks").symlink_to("nowhere")
    with pytest.raises(FileExistsError):
        LockFile(tmp_path / "run.db-locks/name").acquire()
