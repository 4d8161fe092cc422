"""Faults in worker processes, which agree through a folder on who has what to do."""

import os
import signal
import time
import uuid

from tarsia._distributed import Job


class Trouble:
    """Each fault strikes one task, once.

    `raise` fails it, `kill` kills its process, and `repeat` runs it a second time. With `always`,
    one task succeeds and all others fail.
    """

    def __init__(self, folder, faults, workers=2, meanwhile=None):
        self.folder, self.faults = folder, faults
        self.workers, self.meanwhile = workers, meanwhile
        for name in ("pids", "struck", "notes"):
            (folder / name).mkdir(parents=True)

    def pids(self):
        return {int(name) for name in os.listdir(self.folder / "pids")}

    def meet(self):
        """Waits until enough processes have come here, so that one cannot do all the work."""
        (self.folder / "pids" / str(os.getpid())).touch()
        deadline = time.monotonic() + 120
        while len(self.pids()) < self.workers:
            assert time.monotonic() < deadline, "no other worker came"
            time.sleep(0.02)

    def is_due(self, fault):
        if fault not in self.faults:
            return False
        try:
            (self.folder / "struck" / fault).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def strike(self):
        if self.is_due("meanwhile"):
            self.meanwhile()
        if self.is_due("kill"):
            os.kill(os.getpid(), signal.SIGKILL)
        if self.is_due("raise"):
            raise RuntimeError("the task failed")
        if "always" in self.faults and not self.is_due("always"):
            raise RuntimeError("the task failed")

    def note(self, text):
        (self.folder / "notes" / uuid.uuid4().hex).write_text(text)

    def notes(self):
        return [path.read_text() for path in (self.folder / "notes").iterdir()]

    def assert_all_struck(self):
        assert set(os.listdir(self.folder / "struck")) == set(self.faults)
        assert len(self.pids() - {os.getpid()}) >= self.workers

    def afflict(self, job):
        job.__class__, job.trouble = TroubledJob, self
        return job


class TroubledJob(Job):
    """Its tasks fail at the worst moment: when their files are written, and nobody knows yet."""

    def write(self, data):
        data = list(data)
        if not any(part.num_rows for part in data):
            return super().write(data)
        self.trouble.meet()
        if self.trouble.is_due("repeat"):
            super().write(data)
        staged = super().write(data)
        assert len(staged) < 8192, "a task hands back no rows"
        self.trouble.strike()
        return staged

    def commit(self, staged):
        staged = list(staged)
        if "repeat" not in self.trouble.faults:
            return super().commit(staged)
        result = super().commit(staged * 2)
        assert super().commit(staged).version == result.version
        return result


def append_row(db, id):
    """A writer to call `meanwhile`."""
    db.table("t").append({"id": [id], "v": [2 * id], "s": [f"row {id}"]})
