"""What a command takes over from the run that it carries on, where no flag says otherwise."""

from dataclasses import dataclass, replace
from pathlib import Path

from parallel_synthesis.engines.settings import EngineSettings
from parallel_synthesis.store.folder import ROWS_FILE, read_args
from parallel_synthesis.store.run_args import RunArgs, precedents_in, upgraded
from parallel_synthesis.store.settings import SHARDS_FOLDER, OutputSettings, ScaleSettings
from parallel_synthesis.synthesis.prompting import Precedent


@dataclass(frozen=True)
class EarlierRun:
    args: RunArgs
    """Empty for a run that starts afresh."""

    @classmethod
    def find(cls, folder: Path, output: OutputSettings, scale: ScaleSettings) -> "EarlierRun":
        """A shard that has not begun follows the others, so that they can be merged."""
        others = sorted(folder.glob(f"{SHARDS_FOLDER}/*")) if scale.num_shards > 1 else []
        for path in () if output.overwrite else (scale.own_folder(folder), *others):
            if (path / ROWS_FILE).is_file() and (path / ROWS_FILE).stat().st_size:
                return cls(upgraded(read_args(path)))
        return cls({})

    def engine_settings(self, settings: EngineSettings) -> EngineSettings:
        """The date is always set, so that replicas and later commands have the same one."""
        settings = replace(settings, date=settings.date or self.args.get("date") or settings.day.isoformat())
        if settings.engine == self.args.get("engine") == "openai":
            return replace(settings, max_model_len=settings.max_model_len or self.args.get("max_model_len"))
        return settings

    @property
    def precedents(self) -> list[Precedent]:
        return precedents_in(self.args, "the run that is resumed", same_model=True)
