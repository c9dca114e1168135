"""SageMaker's `Record` message, built at import: generated code is tied to a protobuf version."""

from __future__ import annotations

from typing import Any

from sagemaker_runtime.errors import missing_extra

try:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
except ImportError:
    raise ImportError(str(missing_extra("RecordIO", "encoders"))) from None

_Field = descriptor_pb2.FieldDescriptorProto


def _add(message: Any, name: str, number: int, kind: str, repeated: bool = False) -> Any:
    label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=number, label=label)
    if kind.islower():
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    else:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".aialgs.data.{kind}"
    return field


def _schema() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="record.proto", package="aialgs.data")
    value = file.message_type.add(name="Value")
    value.oneof_decl.add(name="value")
    for name, number, kind in (
        ("Float32", 2, "float"),
        ("Float64", 3, "double"),
        ("Int32", 7, "int32"),
    ):
        tensor = file.message_type.add(name=f"{name}Tensor")
        for field in (("values", 1, kind), ("keys", 2, "uint64"), ("shape", 3, "uint64")):
            _add(tensor, *field, repeated=True).options.packed = True
        _add(value, f"{name.lower()}_tensor", number, tensor.name).oneof_index = 0
    blob = file.message_type.add(name="Bytes")
    _add(blob, "value", 1, "bytes", repeated=True)
    _add(blob, "content_type", 2, "string")
    _add(value, "bytes", 9, "Bytes").oneof_index = 0
    record = file.message_type.add(name="Record")
    for number, name in enumerate(("features", "label"), start=1):
        entry = record.nested_type.add(name=f"{name.title()}Entry")
        entry.options.map_entry = True
        _add(entry, "key", 1, "string")
        _add(entry, "value", 2, "Value")
        _add(record, name, number, f"Record.{entry.name}", repeated=True)
    for number, name in enumerate(("uid", "metadata", "configuration"), start=3):
        _add(record, name, number, "string")
    return file


# A pool of our own, since the SageMaker SDK registers the same names in the default one.
_pool = descriptor_pool.DescriptorPool()
_pool.Add(_schema())
DESCRIPTOR = _pool.FindFileByName("record.proto")
_class_of = getattr(message_factory, "GetMessageClass", None) or (
    message_factory.MessageFactory(_pool).GetPrototype  # Before protobuf 4.22.
)


def _message(name: str) -> Any:
    cls = _class_of(DESCRIPTOR.message_types_by_name[name])
    cls.__module__ = __name__  # For pickle.
    return cls


Float32Tensor = _message("Float32Tensor")
Float64Tensor = _message("Float64Tensor")
Int32Tensor = _message("Int32Tensor")
Bytes = _message("Bytes")
Value = _message("Value")
Record = _message("Record")
