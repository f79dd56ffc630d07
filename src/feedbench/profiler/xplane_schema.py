"""The fields of the profiler's XSpace message that feedbench reads, declared without TensorFlow.

The descriptor pool is private, so the classes coexist with TensorFlow's own in one process.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_PACKAGE = "feedbench.profiler"
_SCALARS = {
    "bytes": _Field.TYPE_BYTES,
    "double": _Field.TYPE_DOUBLE,
    "int64": _Field.TYPE_INT64,
    "string": _Field.TYPE_STRING,
    "uint64": _Field.TYPE_UINT64,
}

# Field name: (number, type). A type may start with "repeated", "map" (int64 keys) or "oneof" (named `value`).
_MESSAGES = {
    "XSpace": {
        "planes": (1, "repeated XPlane"),
        "errors": (2, "repeated string"),
        "warnings": (3, "repeated string"),
        "hostnames": (4, "repeated string"),
    },
    "XPlane": {
        "id": (1, "int64"),
        "name": (2, "string"),
        "lines": (3, "repeated XLine"),
        "event_metadata": (4, "map XEventMetadata"),
        "stat_metadata": (5, "map XStatMetadata"),
        "stats": (6, "repeated XStat"),
    },
    "XLine": {
        "id": (1, "int64"),
        "name": (2, "string"),
        "timestamp_ns": (3, "int64"),
        "events": (4, "repeated XEvent"),
        "duration_ps": (9, "int64"),
        "display_name": (11, "string"),
    },
    "XEvent": {
        "metadata_id": (1, "int64"),
        "offset_ps": (2, "int64"),
        "duration_ps": (3, "int64"),
        "stats": (4, "repeated XStat"),
    },
    "XStat": {
        "metadata_id": (1, "int64"),
        "double_value": (2, "oneof double"),
        "uint64_value": (3, "oneof uint64"),
        "int64_value": (4, "oneof int64"),
        "str_value": (5, "oneof string"),
        "bytes_value": (6, "oneof bytes"),
        "ref_value": (7, "oneof uint64"),
    },
    "XEventMetadata": {
        "id": (1, "int64"),
        "name": (2, "string"),
        "display_name": (4, "string"),
        "stats": (5, "repeated XStat"),
    },
    "XStatMetadata": {"id": (1, "int64"), "name": (2, "string")},
}


def _declare(message: descriptor_pb2.DescriptorProto, name: str, number: int, spec: str) -> None:
    modifier, _, kind = spec.rpartition(" ")
    if modifier == "map":
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _declare(entry, "key", 1, "int64")
        _declare(entry, "value", 2, kind)
        modifier, kind = "repeated", f"{message.name}.{entry.name}"

    field = message.field.add(name=name, number=number)
    field.label = _Field.LABEL_REPEATED if modifier == "repeated" else _Field.LABEL_OPTIONAL
    field.type = _SCALARS.get(kind, _Field.TYPE_MESSAGE)
    if kind not in _SCALARS:
        field.type_name = f".{_PACKAGE}.{kind}"
    if modifier == "oneof":
        if not message.oneof_decl:
            message.oneof_decl.add(name="value")
        field.oneof_index = 0


def _space_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="feedbench/xplane.proto", package=_PACKAGE, syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, spec) in fields.items():
            _declare(message, name, number, spec)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{_PACKAGE}.XSpace"))


XSpace = _space_class()
