"""Named arrays and one JSON manifest in a safetensors file, with a checksum. It runs no code."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array, to_readonly
from kithrec.models.layout import Layout, State, find_invalid_array

type Manifest = dict[str, Any]
type Arrays = dict[str, Array]
_DTYPES = {"F32": "<f4", "F64": "<f8", "I32": "<i4", "I64": "<i8", "U8": "u1"}
_MAX_HEADER_BYTES = 10**7


class NewerFormatError(Exception):
    """The file's format, which is the argument, is newer than this code reads."""


def write_file(path: Path, manifest: Manifest, arrays: Arrays) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    signed = manifest | {"checksum": _compute_checksum(manifest, arrays)}
    try:
        save_file(arrays, path, {"kithrec": json.dumps(signed, sort_keys=True)})
    except SafetensorError as error:
        raise OSError(str(error)) from None


def read_manifest(path: Path) -> Manifest:
    """Return the manifest without reading the arrays or verifying the checksum."""
    with path.open("rb") as file:
        header = json.loads(
            file.read(min(int.from_bytes(file.read(8), "little"), _MAX_HEADER_BYTES))
        )
    manifest: Manifest = json.loads(header["__metadata__"]["kithrec"])
    return manifest


def read_file(path: Path, mapped: bool, max_format: int) -> tuple[Manifest, Arrays]:
    """Return views at the header's offsets, because the library's loader copies every array."""
    mapped &= os.name != "nt"  # Windows could not replace the file while it is mapped.
    content = to_readonly(np.memmap(path, np.uint8, "r") if mapped else np.fromfile(path, np.uint8))
    header_end = 8 + min(int(content[:8].view("<u8")[0]), _MAX_HEADER_BYTES)
    header = json.loads(content[8:header_end].tobytes())
    manifest = json.loads(header.pop("__metadata__")["kithrec"])
    if manifest["format"] > max_format:
        raise NewerFormatError(manifest["format"])
    arrays = {}
    for name, entry in header.items():
        start, stop = entry["data_offsets"]
        raw = content[header_end + start : header_end + stop]
        arrays[name] = raw.view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
        if not arrays[name].flags.aligned:
            raise ValueError(name)
    checksum = manifest.pop("checksum")
    if checksum != _compute_checksum(manifest, arrays):
        raise ValueError("checksum")
    return manifest | {"checksum": checksum}, arrays


def flatten_state(prefix: str, state: State) -> Arrays:
    arrays: Arrays = {}
    for name, value in state.items():
        parts = value._asdict() if isinstance(value, Csr) else {"": value}
        arrays |= {f"{prefix}/{name}/{part}": to_readonly(array) for part, array in parts.items()}
    return arrays


def unflatten_state(prefix: str, arrays: Arrays) -> State:
    names = {key.split("/")[1] for key in arrays if key.startswith(f"{prefix}/")}
    return {
        name: arrays[key]
        if (key := f"{prefix}/{name}/") in arrays
        else Csr(*(arrays[key + part] for part in Csr._fields))
        for name in names
    }


def check_layout(state: State, layout: Layout) -> None:
    if invalid_name := find_invalid_array(state, layout):
        raise ValueError(invalid_name)


def encode_json(content: Any) -> Array:
    """Return JSON as a byte array, since safetensors has no strings and limits its header."""
    return np.frombuffer(json.dumps(content, ensure_ascii=False, sort_keys=True).encode(), np.uint8)


def _compute_checksum(manifest: Manifest, arrays: Arrays) -> str:
    digest = xxhash.xxh3_128(json.dumps(manifest, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
