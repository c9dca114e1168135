"""RecordIO framing, and arrays as SageMaker's records. Containers call these underscored names."""

from __future__ import annotations

import struct
from typing import IO, Any, Iterable, Iterator

from .record_pb2 import Record

_MAGIC = 0xCED7230A
_HEADER = struct.Struct("<II")
_TENSORS = {"float32": "float32_tensor", "float64": "float64_tensor"}
_TENSORS.update(dict.fromkeys(("int32", "int64"), "int32_tensor"))


def _write_recordio(f: IO[bytes], data: bytes) -> None:
    f.write(_HEADER.pack(_MAGIC, len(data)) + data + bytes(-len(data) % 4))


def _read_recordio(f: IO[bytes]) -> Iterator[bytes]:
    while header := f.read(_HEADER.size):
        magic, length = _HEADER.unpack(header.ljust(_HEADER.size))
        data = f.read(length) if magic == _MAGIC else None
        if data is None or len(data) < length:
            raise ValueError("the data is not RecordIO, or is cut short")
        f.read(-length % 4)
        yield data


def _write_numpy_to_dense_tensor(file: IO[bytes], array: Any, labels: Any = None) -> None:
    _write_rows(file, array, ({"values": row} for row in array), labels)


def _write_spmatrix_to_sparse_tensor(file: IO[bytes], array: Any, labels: Any = None) -> None:
    matrix = array.tocsr()
    spans = map(slice, matrix.indptr[:-1], matrix.indptr[1:])
    rows = (
        {"values": matrix.data[span], "keys": matrix.indices[span], "shape": matrix.shape[1:]}
        for span in spans
    )
    _write_rows(file, matrix, rows, labels)


def _write_rows(file: IO[bytes], matrix: Any, rows: Iterable[dict[str, Any]], labels: Any) -> None:
    if len(matrix.shape) != 2:
        raise ValueError(f"the array must be a matrix, but its shape is {matrix.shape}")
    if labels is not None and labels.shape != matrix.shape[:1]:
        raise ValueError(f"labels of shape {labels.shape} do not fit an array of {matrix.shape}")
    for number, row in enumerate(rows):
        record = Record()
        for field, values in row.items():
            getattr(_tensor(record.features, matrix), field).extend(values)
        if labels is not None:
            _tensor(record.label, labels).values.append(labels[number])
        _write_recordio(file, record.SerializeToString())


def _tensor(values: Any, array: Any) -> Any:
    if array.dtype.name not in _TENSORS:
        raise ValueError(f"RecordIO cannot hold the dtype {array.dtype}. Use one of {[*_TENSORS]}.")
    return getattr(values["values"], _TENSORS[array.dtype.name])
