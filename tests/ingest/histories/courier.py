"""Files landed as they really are: late, twice, in two goes, and moved about afterwards."""

import os
import time


class Courier:
    """`deliver` yields wherever a refresh may come. `story` says what happened."""

    def __init__(self, rng, folder):
        self.rng, self.folder, self.story = rng, folder, []
        self._now = time.time() - 10_000

    def deliver(self, files):
        rng, landed = self.rng, {}
        is_log = len(dict(files)) == 1
        # The files of a folder may come in any order, but its marker waits for them.
        for name, content in files if is_log else self._delayed(files):
            if content and rng.random() < 0.25:
                written = len(landed.get(name, b"")) if is_log else 0
                self._write(name, content[: rng.randrange(written, len(content))])
                yield True
            self._write(name, content)
            landed[name] = content
            yield rng.random() < 0.6
            if rng.random() < 0.3 and not is_log:
                self._disturb(*rng.choice(list(landed.items())))
                yield rng.random() < 0.6
        if is_log and rng.random() < 0.5:
            self._move(name, f"archive/{name}")

    def _delayed(self, files):
        waiting = list(files)
        if self.rng.random() < 0.35:
            at = self.rng.randrange(len(waiting) - 1)
            late = [waiting.pop(at)]
            if (marker := (late[0][0].rpartition("/")[0] + "/_SUCCESS", b"")) in waiting:
                late.append(waiting.pop(waiting.index(marker)))
            place = self.rng.randint(at + 1, len(files))
            waiting[place:place] = late
        return waiting

    def _disturb(self, name, content):
        if not (content and (self.folder / name).exists()):
            return
        stem, _, ending = name.rpartition(".")
        top = name.partition("/")[0]
        match self.rng.choice(["archive", "rename", "resend", "copy"]):
            case "archive" if top == name or (self.folder / top / "_SUCCESS").exists():
                self._move(top, f"archive/{top}")
            case "rename":
                self._move(name, f"{stem}.done.{ending}")
            case "resend":
                (self.folder / name).unlink()
                self._write(name, content)
            case "copy":
                self._write(f"{stem} (1).{ending}", content)

    def _write(self, name, content):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        self._now += 60
        os.utime(path, (self._now, self._now))
        self.story.append(f"{name} <- {content!r}")

    def _move(self, name, to):
        (self.folder / to).parent.mkdir(exist_ok=True)
        (self.folder / name).rename(self.folder / to)
        self.story.append(f"{name} moved to {to}")
