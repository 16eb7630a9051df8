"""The public Zarr files that follow from a head alone: all metadata, the small totals and the coordinates."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, is_dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..files.base import seal
from ..schema.entries import Best, ComplexValue, Ranking
from ..schema.head import Head
from ..schema.manifest import Manifest
from . import coordinates, frames, maps, pending_records, state
from .chunks import ROOT, array_node, group_node
from .table import CHUNK_ROWS

WIDE_BYTES = 24
STEPS_IN_A_CHUNK = 2**13


def folders(manifest: Manifest) -> list[str]:
    for_state = [state.SAVES, pending_records.PENDING, *(f"frames/{name}" for name in frames.grids(manifest))]
    return [
        "totals",
        "records",
        *(f"records/{name}" for name in manifest.columns),
        *(folder for name in manifest.maps for folder in (maps.MAPS, f"totals/{name}")),
        *(for_state if manifest.extent.state else ()),
    ]


def render(head: Head) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """The chunks, and all metadata. Written in that order, no reader finds a chunk missing."""
    chunks, nodes = {}, {"totals": maps.nodes(head.manifest), "records": {}}
    for name, dimensions, values in total_arrays(head):
        # A top list grows within a chunk of its full size.
        ranking = head.totals[name if name in head.totals else name.removesuffix("_item")]
        chunk = (ranking.places, *values.shape[1:]) if isinstance(ranking, Ranking) else values.shape
        content = values.tobytes().ljust(values.itemsize * math.prod(chunk), b"\0")
        chunks[f"totals/{name}/c{'.0' * values.ndim}"] = seal(content)
        nodes["totals"][name] = array_node(values.dtype, values.shape, chunk, dimensions)
    for name, dtype in head.manifest.columns.items():
        nodes["records"][name] = array_node(np.dtype(dtype), (head.table.rows,), (CHUNK_ROWS,), ("record",))
    if head.manifest.extent.state:
        published = state.public_grids(head.manifest) if head.finished else {}
        nodes["state"] = {name: state.node(head.manifest, name, grid) for name, grid in published.items()}
        nodes["frames"] = frames.nodes(head)
    for group, members in nodes.items():
        used = [dimension for node in members.values() for dimension in node["dimension_names"]]
        for name, values in coordinates.along(head.manifest, used).items():
            chunks[f"{group}/{name}/c.0"] = seal(values.tobytes())
            members[name] = array_node(values.dtype, values.shape, values.shape, (name,))
    if head.manifest.has_frame_steps:
        name, count = coordinates.frame_step(head.manifest), frames.count(head)
        nodes["frames"][name] = array_node(np.dtype(np.int64), (count,), (STEPS_IN_A_CHUNK,), ("frame",))
        for number, first in enumerate(range(0, count, STEPS_IN_A_CHUNK)):
            # Each chunk is full from the first, so that it is written only once.
            steps = frames.steps(head.manifest, range(first, first + STEPS_IN_A_CHUNK))
            chunks[f"frames/{name}/c.{number}"] = seal(steps.tobytes())
    arrays = {f"{group}/{name}": node for group, members in nodes.items() for name, node in members.items()}
    # Consolidated metadata gives a reader all the columns' lengths at once.
    documents = {
        **{f"{path}/{ROOT}": node for path, node in arrays.items()},
        **{f"{group}/{ROOT}": group_node(members) for group, members in nodes.items()},
        ROOT: group_node({**{group: group_node({}) for group in nodes}, **arrays}, _stored_attributes(head)),
    }
    return chunks, {key: json.dumps(document, indent=1).encode() for key, document in documents.items()}


def attributes(head: Head) -> dict[str, Any]:
    manifest = head.manifest
    return jsonable(
        {
            "slicewise_format": head.format,
            "workload": manifest.workload,
            "parameters": manifest.params,
            "outcome": head.outcome,
            "failure": head.failure.message if head.failure else None,
            "findings": head.findings,
            **head.amount._asdict(),
            "reason": head.reason or None,
            "axes": [
                _axis(name, given, *axis)
                for (name, given), axis in zip(manifest.coordinates.items(), manifest.axes, strict=False)
            ],
            "summary": head.summary,
            "provenance": {
                "created": datetime.fromtimestamp(head.created, UTC).isoformat(timespec="seconds"),
                "created_by": head.created_by,
                "version": manifest.version,
                "code": manifest.code,
                "inputs": manifest.inputs,
                "kinds": head.kinds,
                **({"origin": manifest.origin} if manifest.origin else {}),
            },
        }
    )


def _stored_attributes(head: Head) -> dict[str, Any]:
    """A store of format 1 or 2 keeps those that it was written with, until its head gains what they lacked."""
    found, manifest = attributes(head), head.manifest
    if head.format > 2 or head.findings or head.lane_progress.steps_taken is not None:
        return found
    found |= {"done": head.frontier, "total": manifest.total, "unit": manifest.unit}
    return {name: value for name, value in found.items() if name not in ("outcome", "failure", "findings")}


def _axis(name: str, coordinates: list[Any] | None, start: int, step: int, length: int) -> dict[str, Any]:
    values = {"start": start, "step": step} if coordinates is None else {"coordinates": coordinates}
    return {"name": name, "length": length, **values}


def total_arrays(head: Head) -> Iterator[tuple[str, tuple[str, ...], NDArray[Any]]]:
    """The name, dimensions and values of each array under totals/, but for the maps."""
    for name, value in head.totals.items():
        is_unsigned = "uint64" in head.manifest.totals[name]
        if isinstance(value, Ranking):
            if value.entries:
                items = np.array([best.item for best in value.entries])
                yield f"{name}_item", (f"{name}_rank", "axis")[: items.ndim], items
                scores = np.array([best.value for best in value.entries], np.uint64 if is_unsigned else None)
                yield name, (f"{name}_rank",), scores
            continue
        if isinstance(value, Best):
            item = np.array(value.item)
            yield f"{name}_item", ("axis",) * item.ndim, item
            value = value.value
        if isinstance(value, list):
            yield name, (f"{name}_bin",), np.array(value, np.int64)
        elif isinstance(value, float):
            yield name, (), np.array(value)
        elif isinstance(value, ComplexValue):
            yield name, (), np.array(complex(value))
        elif value is None:
            continue
        elif is_unsigned:
            yield name, (), np.array(value, np.uint64)
        elif -(2**63) <= value < 2**63:
            yield name, (), np.array(value, np.int64)
        else:
            # Its chunk's name differs from a scalar's, so the metadata switches from one to the other at once.
            yield name, ("word",), np.frombuffer(value.to_bytes(WIDE_BYTES, "little", signed=True), np.uint64)


def jsonable(value: Any) -> Any:
    """Strict JSON has no NaN or infinity, so they are spelt as Zarr spells them."""
    if is_dataclass(value) and not isinstance(value, type):
        return jsonable(asdict(value))
    if isinstance(value, np.ndarray):
        return jsonable(value.tolist())
    if isinstance(value, complex):
        return jsonable(ComplexValue(value.real, value.imag))
    if isinstance(value, dict):
        return {key: jsonable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(inner) for inner in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
