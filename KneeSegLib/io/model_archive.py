"""A model's container: a directory or zip file with a JSON manifest, and files that the manifest lists by digest."""

import hashlib
import io
import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from KneeSegLib.core.errors import InputError
from KneeSegLib.geometry.grid import Array
from KneeSegLib.io.atomic_write import write_atomically

MANIFEST_FILE = "manifest.json"
MAX_MODEL_BYTES = 500_000_000


def compute_digests(files: Mapping[str, bytes]) -> dict[str, str]:
    """Return the hexadecimal SHA-256 digest of each file, by name."""
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def read_archive(path: Path, max_format: int) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the manifest of the model at `path`, and the content of the files that it lists.

    Raises:
        InputError: The model's format exceeds `max_format`, or its unpacked size exceeds MAX_MODEL_BYTES.
        ValueError: A file does not match its digest. Other corruption raises the error of the reading library.
    """
    if path.is_dir():
        sizes = {file.name: file.stat().st_size for file in path.iterdir()}
        return _read_members(sizes, lambda name: (path / name).read_bytes(), max_format)
    with zipfile.ZipFile(path) as archive:
        # A directory that was zipped in a file manager has its name as a prefix of every member.
        members = {Path(member.filename).name: member for member in archive.infolist()}
        sizes = {name: member.file_size for name, member in members.items()}
        return _read_members(sizes, lambda name: archive.read(members[name]), max_format)


def _read_members(
    sizes: Mapping[str, int], read_member: Callable[[str], bytes], max_format: int
) -> tuple[dict[str, Any], dict[str, bytes]]:
    _check_size(sizes[MANIFEST_FILE])
    manifest = json.loads(read_member(MANIFEST_FILE))
    if manifest["format"] > max_format:
        raise InputError(
            f"The model was made by a newer KneeSeg (format {manifest['format']}; this one reads up to "
            f"{max_format}). Update KneeSeg."
        )
    _check_size(sum(sizes[name] for name in manifest["files"]))
    files = {name: read_member(name) for name in manifest["files"]}
    if compute_digests(files) != manifest["files"]:
        raise ValueError("A file does not match its digest in the manifest.")
    return manifest, files


def write_archive(path: Path, manifest: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
    """Write `manifest` and `files` into `path` if it is a directory, and otherwise to the zip file `path`."""
    manifest_text = json.dumps({**manifest, "files": compute_digests(files)}, indent=2, sort_keys=True) + "\n"
    members = {**files, MANIFEST_FILE: manifest_text.encode()}
    if path.is_dir():
        with write_atomically(path / MANIFEST_FILE) as temporary_path:
            for name, content in members.items():
                temporary_path.with_name(name).write_bytes(content)
        return
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def pack_arrays(arrays: Mapping[str, Array], compression_level: int = 6) -> bytes:
    """Serialize named arrays as a .npz file without pickles, at zlib's `compression_level` from 1 to 9."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=compression_level) as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)
    return buffer.getvalue()


def unpack_arrays(content: bytes) -> dict[str, Array]:
    """Deserialize a .npz file without pickles. Raise InputError if it unpacks to more than MAX_MODEL_BYTES."""
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        _check_size(sum(member.file_size for member in archive.zip.infolist()))
        return dict(archive)


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_MODEL_BYTES:
        raise InputError(f"The model unpacks to {byte_count:,} bytes, and the limit is {MAX_MODEL_BYTES:,}.")
