"""What a command prints. Results go to standard output, and all else to standard error."""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections import Counter
from typing import TextIO

from poolbuild.engine.byte_sizes import byte_size
from poolbuild.errors import PoolbuildError, UsageError, first_few
from poolbuild.jobs import Json
from poolbuild.report.progress import ProgressBar
from poolbuild.report.wording import counted, printable
from poolbuild.results import BuildResult, ModelResult, Observer

_COLOURS = {"error:": 31, "failed": 31, "warning:": 33, "built": 32, "restored": 32, "verified": 32}
_WOULD = {"built": "would build", "restored": "would restore", "removed": "would remove"}
# A model can fail once for each target and pool.
_MOST_ERRORS = 3
_MOST_NAMES = 3
_NOTHING_SHOWN = ModelResult("", "fresh")


class Console(Observer):
    """The `Observer` of the command line. It also prints the final result."""

    def __init__(
        self,
        *,
        json: bool = False,
        explain: bool = False,
        dry_run: bool = False,
        junit: str | None = None,
    ) -> None:
        self.explain = explain
        # A watcher may withdraw a failure, so then failures wait for the end of the build.
        self.is_watching = False
        # A diff is all that its standard output holds, so the build's news goes to standard error.
        self.keeps_output_clear = False
        self._as_json, self._dry_run, self._junit = json, dry_run, junit
        self._bar = ProgressBar(sys.stderr)
        self._shown: dict[str, ModelResult] = {}
        # The models that each warning is about. Many may share one, so they wait for the end.
        self._warned: dict[str, list[str]] = {}
        self._transfers: list[str] = []
        self._started = time.perf_counter()

    def check_report_path(self) -> None:
        """Before any work is done."""
        if self._junit:
            from poolbuild.report.junit import refuse_to_overwrite

            refuse_to_overwrite(self._junit)

    def waiting(self) -> None:
        self.note("waiting for another build in this project")

    def progress(self, done: int, total: int, running: list[str]) -> None:
        self._bar.show(done, total, running)
        if line := self._bar.line_for_a_log():
            self.note(line)

    def calibrating(self, model: str, done: int, total: int) -> None:
        self._bar.show_calibration(model, done, total)

    def verifying(self, model: str, stage: str) -> None:
        self._bar.show_stage(model, stage)

    def transferred(self, downloaded: int, uploaded: int) -> None:
        counts = {"downloaded": downloaded, "uploaded": uploaded}
        self._transfers = [f"{byte_size(count)} {way}" for way, count in counts.items() if count]
        self._bar.show_transfers(", ".join(self._transfers))

    def built(self, result: ModelResult) -> None:
        if not (self.is_watching and result.error):
            self._show_status(result)
            self._show_problems(result)

    def finish(self, result: BuildResult, *, summary: bool = True) -> None:
        self._bar.reset()
        # Skipped files are listed beside other news, but not by every build with nothing to do.
        lists_skipped = summary and bool(
            self.explain or self._shown or all(m.status == "skipped" for m in result.models)
        )
        for model in result.models:
            is_told = model.model in self._shown or model.verifications
            if not is_told and (lists_skipped or model.status != "skipped"):
                self._show_status(model)
            self._show_verdicts(model)
            self._show_problems(model)
        self._shown.clear()
        for name in result.removed:
            self.say(name, self._verb("removed"))
        self.show_warnings()
        for warning in dict.fromkeys(result.warnings):
            self.note(warning, "warning:")
        if result.error:
            self.note(result.error, "error:")
        elif summary:
            self.say(self._summary(result))
        self._write_for_machines(result)

    def show_warnings(self) -> None:
        warned, self._warned = self._warned, {}
        for warning, models in warned.items():
            self.note(f"{first_few(models, _MOST_NAMES)}: {warning}", "warning:")

    def abort(self, error: PoolbuildError) -> None:
        self.show_warnings()
        self.note(str(error), "error:")
        result = BuildResult(error=str(error))
        try:
            self._write_for_machines(result, error.file, error.line)
        except (OSError, UsageError):
            self._junit = None
            self._write_for_machines(result, error.file, error.line)

    def inspection(self, document: Json) -> None:
        from poolbuild.engine.outputs.manifest import render
        from poolbuild.report.inspection import inspection_lines

        if self._as_json:
            _write(sys.stdout, render(document))
            return
        for line in inspection_lines(document):
            self.say(line)
        for warning in dict.fromkeys(document["warnings"]):
            self.note(f"{document['model']}: {warning}", "warning:")

    def differences(self, result: BuildResult, *, as_markdown: bool) -> None:
        from poolbuild.report.differences import markdown_lines, text_lines
        from poolbuild.report.github import add_to_job_summary

        lines = list(markdown_lines(result) if as_markdown else text_lines(result))
        for line in () if self._as_json else lines:
            self._print(sys.stdout, "", line)
        if as_markdown:
            add_to_job_summary(lines)

    def say(self, text: str, verb: str = "") -> None:
        if not self._as_json:
            self._print(sys.stderr if self.keeps_output_clear else sys.stdout, verb, text, width=8)

    def note(self, text: str, verb: str = "") -> None:
        self._print(sys.stderr, verb, text)

    def _show_status(self, result: ModelResult) -> None:
        explain = self.explain or self.is_watching or self._dry_run
        if result.status != "fresh" or self.explain:
            reason = f": {result.reason}" if explain or result.status == "skipped" else ""
            self.say(result.model + self._particulars(result) + reason, self._verb(result.status))
        for change in result.changes if explain and not result.error else ():
            self.say(f"  {change}")

    def _show_verdicts(self, result: ModelResult) -> None:
        for each in () if self.is_watching and result.status == "fresh" else result.verifications:
            cached = " (cached)" if each.cached else ""
            self.say(f"{each.path}: {each}{cached}", "verified" if each.passed else "failed")

    def _show_problems(self, result: ModelResult) -> None:
        """Only those not shown yet: verifying and checking add to a result after its build."""
        earlier = self._shown.get(result.model, _NOTHING_SHOWN)
        self._shown[result.model] = result
        has_new_verdict = not all(each.cached for each in result.verifications)
        if result.status != "fresh" or (has_new_verdict and not self.is_watching):
            for warning in dict.fromkeys(result.warnings[len(earlier.warnings) :]):
                self._warned.setdefault(warning, []).append(result.model)
        if not result.error:
            return
        added = result.error.removeprefix(earlier.error or "")
        # Errors are joined by newlines, and all lines of one but its first are indented.
        errors = list(filter(None, re.split(r"\n(?! )", added)))
        for error in errors[:_MOST_ERRORS]:
            self.note(error, "error:")
        if hidden := len(errors[_MOST_ERRORS:]):
            self.note(
                f"{result.model}: and {counted(hidden, 'more error')}, which --json lists", "error:"
            )

    def _particulars(self, result: ModelResult) -> str:
        if self._dry_run or result.status not in ("built", "restored"):
            return ""
        made = [each for each in result.artifacts if each.status != "fresh"]
        pools = [each for each in result.artifacts if os.path.dirname(each.path).endswith(".pools")]
        if pools:
            converted = sum(each.status == "built" for each in pools)
            what = f"{counted(len(pools), 'pool')}, {converted} converted"
        else:
            rest = "manifest and assets" if result.assets else "manifest"
            what = ", ".join(each.target for each in made) or rest
        return f" ({what}; {result.seconds:.2f} s)"

    def _summary(self, result: BuildResult) -> str:
        if not result.models:
            return "no models found"
        counts = Counter(model.status for model in result.models)
        words = {"built": "to build", "restored": "to restore"} if self._dry_run else {}
        parts = [f"{count} {words.get(status, status)}" for status, count in sorted(counts.items())]
        verdicts = [each.passed for model in result.models for each in model.verifications]
        if verdicts:
            parts.append(f"{sum(verdicts)} of {counted(len(verdicts), 'artifact')} verified")
        parts += self._transfers
        return f"{', '.join(parts)} in {time.perf_counter() - self._started:.2f} s"

    def _verb(self, status: str) -> str:
        return _WOULD.get(status, status) if self._dry_run else status

    def _write_for_machines(
        self, result: BuildResult, file: str | None = None, line: int | None = None
    ) -> None:
        if self._junit:
            from poolbuild.report.junit import write_junit

            write_junit(self._junit, result)
        if os.environ.get("GITHUB_ACTIONS") == "true":
            from poolbuild.report.github import annotation_lines

            stream = sys.stderr if self._as_json or self.keeps_output_clear else sys.stdout
            for annotation in annotation_lines(result, file, line):
                self._print(stream, "", annotation)
        if self._as_json:
            _write(sys.stdout, json.dumps(result.to_json()) + "\n")

    def _print(self, stream: TextIO, verb: str, text: str, width: int = 0) -> None:
        self._bar.erase()
        lead = f"{verb:<{width}} " if verb else ""
        is_coloured = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        if verb in _COLOURS and is_coloured and stream.isatty():
            lead = f"\x1b[{_COLOURS[verb]}m{lead}\x1b[0m"
        encoding = stream.encoding or "utf-8"
        shown = printable(text).encode(encoding, "backslashreplace").decode(encoding)
        _write(stream, f"{lead}{shown}\n")


def _write(stream: TextIO, text: str) -> None:
    try:
        print(text, end="", file=stream, flush=True)
    except OSError:
        # Its reader has left, or its disk is full. Python would try again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise
