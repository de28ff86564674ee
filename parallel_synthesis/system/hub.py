"""Folders that are either local or on the Hugging Face Hub."""

from collections.abc import Sequence
from pathlib import Path

from parallel_synthesis.errors import UserError, describe
from parallel_synthesis.system.files import write_whole

_TIMEOUT_SEC = 60


def fetch_folder(
    name: str, patterns: Sequence[str], what: str, repo_type: str | None = None, revision: str | None = None
) -> Path:
    """`name` itself if it is a folder, else the cached files of that Hub repository."""
    from huggingface_hub import errors, snapshot_download

    local = Path(name).expanduser()
    if local.is_dir():
        return local
    if name.startswith(("/", ".", "~")) or name.count("/") > 1 or local.exists():
        raise UserError(f"The {what} {name} is not a folder.")
    try:
        return Path(snapshot_download(name, repo_type=repo_type, revision=revision, allow_patterns=list(patterns)))
    except errors.GatedRepoError as error:
        page = f"{repo_type}s/{name}" if repo_type else name
        raise UserError(
            f"The {what} {name} is gated: accept its terms at https://huggingface.co/{page}, "
            "then run `hf auth login` or set HF_TOKEN."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UserError(f"The {what} {name} is neither a folder nor a Hub repository you can read.") from error
    except (OSError, errors.HfHubHTTPError) as error:
        raise UserError(
            f"The {what} {name} is not a folder, and the Hub did not serve it: {describe(error)[:200]}"
        ) from error


def cache_folder(*parts: str) -> Path:
    """Of our own, beside the Hub's cache, which HF_HOME moves."""
    from huggingface_hub import cached_assets_path

    return cached_assets_path("parallel-synthesis", *parts)


def fetch_file(address: str) -> Path:
    """Downloaded once."""
    import requests

    path = cache_folder("downloads") / Path(address).name
    if not path.exists():
        try:
            (response := requests.get(address, timeout=_TIMEOUT_SEC)).raise_for_status()
        except requests.RequestException as error:
            raise UserError(f"{address} was not served: {describe(error)[:200]}") from error
        write_whole(path, [response.content])
    return path


def revision_of(folder: Path) -> str | None:
    """The commit that a folder in the Hub cache holds; None for any other folder."""
    return folder.name if folder.parent.name == "snapshots" else None
