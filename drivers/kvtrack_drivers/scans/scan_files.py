"""Which files under a folder are a scan's frames."""

import os
from pathlib import Path

from kvtrack.errors import InputError
from kvtrack_drivers.files import MAX_FRAMES, natural_order
from kvtrack_drivers.images.conventions import Conventions, is_iview_folder
from kvtrack_drivers.images.registry import FORMATS, Format, site_format
from kvtrack_drivers.scans.other_files import no_frames

MAX_DEPTH = 6
MAX_FOLDERS = 20_000
# Varian keeps air and dark frames, and Elekta the planning CT, beside a scan's own frames.
_NOT_FRAMES = {"calibrations", "calibration", "reconstruction", "reconstructions", "ct_set", "dicom_plan", "__macosx"}


def may_hold_frames(folder_name: str) -> bool:
    return folder_name.lower() not in _NOT_FRAMES and not folder_name.startswith(".")


def find_frame_files(path: Path, site: Conventions) -> tuple[Format, list[list[Path]]]:
    """The format, and its files in name order, folder by folder.

    Sub-folders count only if `path` has no frames, or if they are iView's.
    """
    listings = _walk(path) if path.is_dir() else {path.parent: [path.name]}
    if not path.exists():
        raise InputError(path, "No such file or directory")
    form = _choose_format(path, listings, site)
    groups = {
        folder: [folder / name for name in sorted(filter(form.claims, names), key=natural_order)]
        for folder, names in listings.items()
    }
    found = [
        files
        for folder, files in groups.items()
        if files and (folder == path or not groups.get(path) or is_iview_folder(folder.relative_to(path)))
    ]
    # Elekta keeps each patient's images under patient_<ID>/.
    patients = {tuple(p for p in files[0].parent.parts if p.lower().startswith("patient_")) for files in found}
    if len(patients - {()}) > 1:
        raise InputError(path, "holds more than one patient's images; give one scan's folder")
    return form, found


def _walk(root: Path) -> dict[Path, list[str]]:
    def refuse(error: OSError) -> None:
        if Path(error.filename) == root:
            raise InputError(root, error.strerror or "cannot be read")

    listings, count = {}, 0
    for name, folders, files in os.walk(root, onerror=refuse):
        folder = Path(name)
        listings[folder] = files
        count += len(files)
        if count > MAX_FRAMES or len(listings) > MAX_FOLDERS:
            raise InputError(root, f"holds more than {MAX_FRAMES:,} files or {MAX_FOLDERS:,} folders")
        deeper = len(folder.parts) - len(root.parts) < MAX_DEPTH
        folders[:] = sorted(filter(may_hold_frames, folders), key=natural_order) if deeper else []
    return listings


def _choose_format(path: Path, listings: dict[Path, list[str]], site: Conventions) -> Format:
    def present(names: list[str]) -> list[Format]:
        return [form for form in FORMATS.values() if any(map(form.claims, names))]

    anywhere = present([name for names in listings.values() for name in names])
    if not anywhere:
        suffixes = ", ".join(form.suffixes[0] for form in FORMATS.values())
        files = (folder / name for folder, names in listings.items() for name in names)
        raise no_frames(path, files, f"{'holds no frames' if path.is_dir() else 'not a frame file'} ({suffixes})")
    if wanted := site_format(site):
        if wanted not in anywhere:
            cause = f"holds {anywhere[0].title}, but the site file's `machine` and `files` ask for {wanted.title}"
            raise InputError(path, cause)
        return wanted
    # A plan in DICOM or a screenshot in TIFF often lies beside a vendor's own frames.
    native_on_top = [form for form in present(listings.get(path, [])) if form.machine]
    candidates = native_on_top or [form for form in anywhere if form.machine] or anywhere
    if len(candidates) > 1:
        titles = " and ".join(form.title for form in candidates)
        raise InputError(path, f"holds both {titles}; give one scan's folder, or a site file that says which")
    return candidates[0]
