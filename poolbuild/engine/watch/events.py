"""File events, used only as a wake-up: what changed is always found by looking."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Sequence

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver


class FileEvents(events.FileSystemEventHandler):
    """Sets `wake_up` whenever the system reports a change to a file that matters."""

    def __init__(self, matters: Callable[[str], bool]) -> None:
        self.wake_up = threading.Event()
        self._matters = matters
        self._observer: BaseObserver | None = None
        self._watched: object = None
        self._opened: set[str] = set()
        self._being_written: set[str] = set()

    def follow(self, folders: Sequence[str], trees: Sequence[str]) -> None:
        """Follows the files in `folders`, and those at any depth in `trees`.

        Starts again if a folder was replaced. Raises OSError if the system can't watch.
        """
        is_tree = dict.fromkeys(folders, False) | dict.fromkeys(trees, True)
        present = [folder for folder in is_tree if os.path.isdir(folder)]
        watched = [(folder, os.stat(folder).st_ino) for folder in present]
        observer = self._observer
        if observer and watched == self._watched and all(e.is_alive() for e in observer.emitters):
            return
        self.close()
        self._watched, self._observer = watched, Observer()
        self._observer.start()
        for folder in present:
            self._observer.schedule(self, folder, recursive=is_tree[folder])

    def is_writing(self) -> bool:
        """Whether a file that matters was written to and is still open."""
        return any(os.path.exists(path) for path in tuple(self._being_written))

    def forget_writers(self) -> None:
        self._being_written.clear()

    def close(self) -> None:
        if self._observer:
            self._observer.stop()
            self._observer.join()
            self._observer = None

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        path, moved_to = os.fsdecode(event.src_path), os.fsdecode(event.dest_path)
        is_read = isinstance(event, events.FileOpenedEvent | events.FileClosedNoWriteEvent)
        if event.is_directory or isinstance(event, events.EventsLostEvent):
            if not is_read and event.event_type not in ("modified", "opened", "closed_no_write"):
                self.wake_up.set()
            return
        if not (self._matters(path) or (moved_to and self._matters(moved_to))):
            return
        # Only inotify tells of opening and closing. Without that, a chmod looks like a write.
        if isinstance(event, events.FileOpenedEvent) and sys.platform == "linux":
            self._opened.add(path)
        elif isinstance(event, events.FileModifiedEvent):
            if path in self._opened:
                self._being_written.add(path)
        elif not isinstance(event, events.FileCreatedEvent):
            self._opened.discard(path)
            if not is_read:
                self._being_written.discard(path)
        if not is_read:
            self.wake_up.set()
