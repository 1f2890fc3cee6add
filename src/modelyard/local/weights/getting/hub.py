"""Files of a Hugging Face repository, kept in the hub's usual cache.

The hub's client throws a partial download away when it is interrupted. So the bytes are fetched here,
resumably, into the place where the client keeps them, and the client then files them in its cache.
Two kinds are left to the client: small files in git, whose size the hub does not tell beforehand,
and files so large that the hub serves them only through the client's own protocol.
"""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import httpx2
import huggingface_hub as client
from huggingface_hub import constants, errors
from huggingface_hub.file_download import are_symlinks_supported, repo_folder_name
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    hf_raise_for_status,
    parse_ratelimit_headers,
    silent_tqdm,
)

from modelyard.base.files import is_disk_full, write_atomically
from modelyard.base.hub_client import share_trust_with_hub
from modelyard.base.long_paths import extended, plain_if_short
from modelyard.base.problems import UserError
from modelyard.base.progress import Progress, silent
from modelyard.kcpps.portable import HubOrigin, is_digest, name_fault
from modelyard.local.assets.index import HashIndex
from modelyard.local.weights.disk import require_space, sole_writer
from modelyard.local.weights.getting.damage import is_whole
from modelyard.local.weights.getting.download import (
    Damaged,
    Download,
    Interrupted,
    RateLimited,
    first_byte,
    is_transient,
    range_headers,
    waiting_out_rate_limits,
)

T = TypeVar("T")

_COMMIT = re.compile(r"[0-9a-f]{40,64}")
_LISTING_TIMEOUT = 60
_PAUSES_AFTER_FAULTS = (0.5, 1.0, 2.0)


@dataclass(frozen=True)
class Repository:
    """One commit of a repository."""

    name: str
    commit: str
    files: tuple[str, ...]
    revision: str = "main"  # the branch, tag or commit that was requested

    @classmethod
    def look_up(cls, name: str, revision: str | None = None, progress: Progress = silent) -> "Repository":
        ask = partial(client.HfApi().model_info, name, revision=revision, timeout=_LISTING_TIMEOUT)
        info = _with_retries(name, ask, progress)
        if not _COMMIT.fullmatch(info.sha or ""):
            raise UserError(f"{constants.ENDPOINT} names no commit for {name}. Check HF_ENDPOINT.")
        # The hub ignores case, and its cache does not.
        name = info.id if info.id.lower() == name.lower() else name
        files = tuple(each.rfilename for each in info.siblings or ())
        return cls(name, str(info.sha), files, revision or "main")

    @property
    def _cache(self) -> Path:
        folder = repo_folder_name(repo_id=self.name, repo_type="model")
        return extended(Path(constants.HF_HUB_CACHE).absolute()) / folder

    @property
    def snapshot(self) -> Path:
        """Where downloaded files lie, under their own names."""
        return self._cache / "snapshots" / self.commit

    def download(
        self, names: Sequence[str], progress: Progress, index: HashIndex | None = None
    ) -> list[Path]:
        """Downloads files into the hub's cache, and adds their verified hashes to `index`."""
        if absent := [name for name in names if name not in self.files]:
            raise UserError(f"{self.name} lacks {absent[0]}, a part of this model. Pull another one.")
        index = index or HashIndex()
        lacking = [name for name in names if not is_whole(self.snapshot / name, progress, index)]
        damaged = [path for name in lacking if (path := self.snapshot / name).is_file()]
        files = [HubFile.look_up(HubOrigin(self.name, self.commit, name), progress) for name in lacking]
        for each in damaged:  # only now that the hub has answered
            each.resolve().unlink(missing_ok=True)
        with _explained(self.name):
            if files:
                downloads = (each for each in map(self._download_of, files) if not each.target.exists())
                require_space(self._cache, sum(each.missing for each in downloads), self.name, "HF_HOME")
            for file in files:
                self._fetch(file, progress, index)
            # `hf cache prune` deletes commits that no ref points at, so pin this one in case the branch
            # moves.
            for ref in {self.revision, f"modelyard-{self.commit[:12]}"} - {self.commit}:
                with suppress(OSError):
                    write_atomically(self._cache / "refs" / ref, self.commit.encode())
        return [plain_if_short(self.snapshot / name) for name in names]

    def _download_of(self, file: "HubFile") -> Download:
        blob = self._cache / "blobs" / file.etag
        incomplete = blob.with_name(f"{blob.name}.incomplete")
        return Download(file.origin.path, blob, incomplete, file.size or 0, file.digest)

    def _fetch(self, file: "HubFile", progress: Progress, index: HashIndex) -> None:
        download, name = self._download_of(file), file.origin.path
        filed, locks = self.snapshot / name, self._cache.parent / ".locks" / self._cache.name
        with sole_writer(locks / f"{file.etag}.resume", name, progress):
            if filed.is_file():
                return
            if download.target.exists() or not file.is_resumable:
                progress(f"Downloading {name}", 0, None)
                self._leave_to_client(file, progress)
                return
            download.run(file.open, progress)
            if are_symlinks_supported() or any(map(name_fault, name.split("/"))):
                self._leave_to_client(file, progress)
            else:  # as on Windows, where the client would make a copy
                filed.parent.mkdir(parents=True, exist_ok=True)
                download.target.replace(filed)
            if file.digest:
                index.add_verified(plain_if_short(filed), file.digest, file.origin)

    def _leave_to_client(self, file: "HubFile", progress: Progress) -> None:
        bars: Any = None if file.size else silent_tqdm
        fetch = partial(client.hf_hub_download, self.name, file.origin.path, revision=self.commit)
        _with_retries(self.name, partial(fetch, cache_dir=self._cache.parent, tqdm_class=bars), progress)


@dataclass(frozen=True)
class HubFile:
    origin: HubOrigin  # with the full commit hash
    etag: str
    size: int | None

    @classmethod
    def look_up(cls, origin: HubOrigin, progress: Progress | None = None) -> "HubFile":
        """Fetches the file's metadata. If `progress` is given, it waits out rate limits."""
        ask = partial(client.get_hf_file_metadata, _url_of(origin))
        with _explained(origin.repository):
            metadata = ask() if progress is None else _with_retries(origin.repository, ask, progress)
        commit, etag = metadata.commit_hash or "", metadata.etag or ""
        if not re.fullmatch(r"[\w-]+", etag) or not _COMMIT.fullmatch(commit):
            raise UserError(
                f"{constants.ENDPOINT} gives no commit or checksum for {origin.path}. Check HF_ENDPOINT."
            )
        return cls(replace(origin, revision=commit), etag, metadata.size)

    @property
    def digest(self) -> str | None:
        """The hub knows the SHA-256 of large files only."""
        return self.etag if is_digest(self.etag) else None

    @property
    def is_resumable(self) -> bool:
        return self.size is not None and self.size <= constants.MAX_HTTP_DOWNLOAD_SIZE

    @contextmanager
    def open(self, start: int) -> Iterator[tuple[int, Iterable[bytes]]]:
        try:
            with client.get_session().stream(
                "GET",
                _url_of(self.origin),
                headers={**build_hf_headers(), **range_headers(start)},
                timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
                follow_redirects=True,
            ) as response:
                if response.status_code == 429:
                    raise _rate_limited(response)
                if is_transient(response.status_code):
                    raise Interrupted(f"HTTP {response.status_code}")
                with _explained(self.origin.repository):
                    hf_raise_for_status(response)
                content_range = response.headers.get("Content-Range")
                yield first_byte(response.status_code, content_range, start), response.iter_bytes()
        except httpx2.HTTPError as error:
            raise Interrupted(str(error) or type(error).__name__) from error


def fetch_into_cache(origins: Sequence[HubOrigin], progress: Progress, index: HashIndex) -> list[Path]:
    """Files of one repository and revision."""
    first, names = origins[0], tuple(origin.path for origin in origins)
    commit = HubFile.look_up(first, progress).origin.revision
    repository = Repository(first.repository, commit, names, first.revision)
    return repository.download(names, progress, index)


@dataclass(frozen=True)
class ListedRepository:
    name: str
    downloads: int  # in the last 30 days
    is_gated: bool


def list_repositories(words: str, owner: str | None = None, limit: int = 10) -> list[ListedRepository]:
    """Repositories with GGUF files and with the words in their names, the most downloaded first."""
    try:
        found = client.HfApi().list_models(
            search=words,
            author=owner,
            filter="gguf",
            sort="downloads",
            limit=limit,
            expand=["downloads", "gated"],
        )
        return [ListedRepository(each.id, each.downloads or 0, bool(each.gated)) for each in found]
    except (httpx2.HTTPError, errors.OfflineModeIsEnabled, ValueError, KeyError, TypeError) as error:
        reason = f"HTTP {error.response.status_code}" if isinstance(error, errors.HfHubHTTPError) else error
        raise UserError(
            f"{constants.ENDPOINT} cannot be searched ({reason}). Try again, or pull by OWNER/REPO."
        ) from error


def file_sizes(name: str) -> dict[str, int]:
    """Empty for a repository that may not be read."""
    ask = partial(client.HfApi().model_info, name, files_metadata=True, timeout=_LISTING_TIMEOUT)
    with _explained(name), suppress(errors.RepositoryNotFoundError):
        return {each.rfilename: each.size or 0 for each in ask().siblings or ()}
    return {}


def _url_of(origin: HubOrigin) -> str:
    return client.hf_hub_url(origin.repository, origin.path, revision=origin.revision)


def _with_retries(name: str, ask: Callable[[], T], progress: Progress) -> T:
    """Waits out rate limits, and retries server and connection errors."""

    def ask_through_faults() -> T:
        for pause in _PAUSES_AFTER_FAULTS:
            try:
                return ask()
            except (errors.HfHubHTTPError, httpx2.RemoteProtocolError, httpx2.ReadError) as error:
                if isinstance(error, errors.HfHubHTTPError) and error.response.status_code < 500:
                    raise
                time.sleep(pause)
        return ask()

    return waiting_out_rate_limits(_explained(name)(ask_through_faults), progress)


def _rate_limited(response: httpx2.Response) -> RateLimited:
    window, after = parse_ratelimit_headers(response.headers), response.headers.get("Retry-After", "")
    seconds = int(after) if after.isdecimal() else window.reset_in_seconds if window else None
    return RateLimited(
        f"{constants.ENDPOINT} is limiting your requests (HTTP 429). Set HF_TOKEN for a higher limit, "
        "or try again later, and it goes on where it stopped.",
        seconds,
    )


@contextmanager
def _raising_rate_limits() -> Iterator[None]:
    try:
        yield
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        for each in (error, error.__cause__):  # the client's download wraps it
            if isinstance(each, errors.HfHubHTTPError) and each.response.status_code == 429:
                raise _rate_limited(each.response) from error
        raise


@contextmanager
def _explained(name: str) -> Iterator[None]:
    page, again = f"{constants.ENDPOINT}/{name}", "Try again, and it goes on where it stopped."
    try:
        share_trust_with_hub()
        with _raising_rate_limits():
            yield
    except RateLimited:
        raise
    except Damaged as error:
        raise UserError(f"{error} Try again.") from error
    except errors.GatedRepoError as error:
        raise UserError(
            f"{name} is gated. Accept its terms at {page}, and set HF_TOKEN to a token of that account."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise UserError(
            f"There is no repository {name}. Check the spelling at {page}; if it is private, "
            "set HF_TOKEN to a token that may read it."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise UserError(f"{name} has no such branch, tag or commit. They are listed at {page}.") from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        remedy = "Check the name, and HF_TOKEN if it needs one." if status in (401, 403, 404) else again
        raise UserError(f"{constants.ENDPOINT} answered HTTP {status} for {name}. {remedy}") from error
    except errors.OfflineModeIsEnabled as error:
        raise UserError(
            f"{name} cannot be fetched while HF_HUB_OFFLINE is set. Unset it, or use "
            "`modelyard add --from hf` for GGUF files that are in the cache."
        ) from error
    except (httpx2.HTTPError, Interrupted, errors.LocalEntryNotFoundError) as error:
        raise UserError(f"{constants.ENDPOINT} cannot be reached ({error}). {again}") from error
    except ValueError as error:
        raise UserError(f"{name} cannot be fetched from {constants.ENDPOINT}: {error}") from error
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise UserError(f"The disk of {constants.HF_HUB_CACHE} is full. Free some space. {again}") from error
