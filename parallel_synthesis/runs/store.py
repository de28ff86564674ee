"""Writing a run folder."""

import json
import os
from pathlib import Path

from parallel_synthesis.errors import UserError
from parallel_synthesis.records import Row
from parallel_synthesis.runs.digest import Digest
from parallel_synthesis.runs.run_args import RunArgs
from parallel_synthesis.runs.summary import RunLabel, Summary, summarize


class RunStore:
    def __init__(self, folder: Path, args: RunArgs, *, overwrite: bool) -> None:
        self.folder = folder
        self.label = RunLabel.model_validate(args)
        self.digests: dict[str, Digest] = {}
        rows = folder / "preds.jsonl"
        if rows.exists() and rows.stat().st_size and not overwrite:
            raise UserError(f"{folder} holds a run. Pass another --output_dir, or --overwrite.")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "run_args.json").write_text(json.dumps(args, indent=2) + "\n")
            self._rows = rows.open("wb")
        except OSError as error:
            raise UserError(f"Cannot write to {folder}: {error.strerror}.") from error

    def append(self, row: Row) -> None:
        self._rows.write(row.model_dump_json().encode() + b"\n")
        self._rows.flush()
        os.fsync(self._rows.fileno())
        self.digests[row.task_id] = Digest.of(row)

    def summary(self) -> Summary:
        return summarize(list(self.digests.values()), self.label)

    def close(self) -> None:
        self._rows.close()
        (self.folder / "summary.json").write_text(self.summary().model_dump_json(indent=2) + "\n")
