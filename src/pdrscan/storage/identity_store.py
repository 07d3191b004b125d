"""The manifest that a run remembers, and the join of identity to its entries."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pdrscan.core.errors import TableError
from pdrscan.core.result import Flag
from pdrscan.screening.identity import Identity, ImageSource
from pdrscan.screening.manifest import Manifest
from pdrscan.screening.patient_metadata import IdentityResolution, IdentityResolver
from pdrscan.storage.run_database import RunDatabase, open_run_database
from pdrscan.storage.run_directory import RunSettings, edit_run
from pdrscan.storage.run_entry import Origin, RunEntry
from pdrscan.utils.hashing import compute_file_fingerprint


class IdentityStore:
    """Resolves identity with the pattern and manifest that the run in `directory` remembers."""

    def __init__(self, directory: Path):
        self.directory = directory
        self._resolver = IdentityResolver()
        self._manifest_revision = 0
        self._source_state: tuple[str | None, str] | None = None
        self._is_manifest_saved = True
        self._warnings: list[str] = []

    def reload(self, settings: RunSettings) -> bool:
        """Pick up a changed pattern, manifest or manifest file; return whether there was one."""
        fingerprint = compute_file_fingerprint(settings.manifest) if settings.manifest else ""
        source_state = settings.pattern, fingerprint
        with open_run_database(self.directory) as database:
            database.begin_read()
            revision = _get_manifest_revision(database)
            if (revision, source_state) == (self._manifest_revision, self._source_state):
                return False
            text = database.get_state("manifest")
        try:
            manifest, self._warnings = Manifest.from_json(text) if text else None, []
        except TableError as error:
            manifest = Manifest.from_json(text, reload=False)
            self._warnings = [f"{error}. The table's earlier rows are used."]
        self._resolver = IdentityResolver(manifest, settings.pattern)
        self._is_manifest_saved = manifest is None or manifest.as_json() == text
        self._manifest_revision, self._source_state = revision, source_state
        return True

    def resolve(
        self, entries: Iterable[RunEntry]
    ) -> tuple[dict[str, Identity], IdentityResolution]:
        """Call `resolve_identities`, and store which content each manifest row has matched."""
        manifest = self._resolver.manifest
        pin_count = manifest.pin_count if manifest else 0
        identities, resolution = resolve_identities(self._resolver, entries)
        if manifest and (manifest.pin_count != pin_count or not self._is_manifest_saved):
            with edit_run(self.directory) as database:
                if _get_manifest_revision(database) == self._manifest_revision:
                    self._manifest_revision = _save_manifest(database, manifest)
            self._is_manifest_saved = True
        return identities, replace(resolution, warnings=[*self._warnings, *resolution.warnings])


def check_remembered_manifest(database: RunDatabase) -> None:
    """Raise `TableError` if the file of the run's manifest exists and has become invalid."""
    if text := database.get_state("manifest"):
        Manifest.from_json(text)


def replace_manifest(database: RunDatabase, manifest: Manifest | None) -> None:
    """Make the run remember `manifest`, or none.

    A row that the previous manifest had too stays tied to its image if no `screen` unlists that
    image, since a newer file of the same name would make the row ambiguous.
    """
    if manifest and (text := database.get_state("manifest")):
        for statement, sha256 in Manifest.from_json(text, reload=False).pinned_hashes.items():
            entries = database.find_entries_by_sha256(sha256)
            if any(entry.origin != Origin.SCREEN for entry in entries):
                manifest.pinned_hashes.setdefault(statement, sha256)
    _save_manifest(database, manifest)


def resolve_identities(
    resolver: IdentityResolver, entries: Iterable[RunEntry]
) -> tuple[dict[str, Identity], IdentityResolution]:
    """Return the identity of each entry that is an image, by key, and the whole resolution."""
    images = [entry for entry in entries if entry.result.flag != Flag.SKIPPED]
    images.sort(key=lambda entry: (entry.position, entry.key))
    sources = [
        ImageSource(
            path=entry.original_path or entry.path,
            relative_path=entry.name,
            metadata=entry.metadata,
            # A row is not tied to a damaged file, so that it also matches the repaired one.
            sha256=entry.sha256 if entry.is_decoded else "",
            is_upload=entry.origin == Origin.UPLOAD,
        )
        for entry in images
    ]
    resolution = resolver.resolve(sources)
    keys = (entry.key for entry in images)
    return dict(zip(keys, resolution.identities, strict=True)), resolution


def _save_manifest(database: RunDatabase, manifest: Manifest | None) -> int:
    revision = _get_manifest_revision(database) + 1
    database.set_state("manifest", manifest.as_json() if manifest else None)
    database.set_state("manifest_revision", revision)
    return revision


def _get_manifest_revision(database: RunDatabase) -> int:
    return int(database.get_state("manifest_revision") or 0)
