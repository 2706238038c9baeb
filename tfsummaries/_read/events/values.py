"""What one `Summary.Value` is: every encoding of scalars, histograms and our own records."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfsummaries._core import examples, schema
from tfsummaries._core.arrays import Array
from tfsummaries._read.events import wire
from tfsummaries._read.events.wire import BYTES, FIXED32, FIXED64, VARINT, Extent, key

# Sorts of value. Others, such as "images" and "audio", are only named to the user.
SCALAR, HISTOGRAM, TABLE, LAYOUT = "scalars", "histograms", "table", "layout"
TENSORS, TEXT, HPARAMS, CHANGE = "tensors", "text", "hparams", "change"
EXAMPLES = "examples"
# The sorts that are fetched one value at a time. Images and the like are only counted.
FETCHED = (TABLE, TENSORS, TEXT, HPARAMS, CHANGE, EXAMPLES)
Setting = bool | int | float | str

WALL_TIME, STEP, SUMMARY = key(1, FIXED64), key(2, VARINT), key(5, BYTES)  # of an Event
VALUE = key(1, BYTES)  # of a Summary
TAG, SIMPLE, HISTO, TENSOR = key(1, BYTES), key(2, FIXED32), key(5, BYTES), key(8, BYTES)
_NODE_NAME, _METADATA = key(7, BYTES), key(9, BYTES)
LEGACY_SORTS = {SIMPLE: SCALAR, HISTO: HISTOGRAM, key(4, BYTES): "images", key(6, BYTES): "audio"}
_DTYPE, _CONTENT, _STRING = key(1, VARINT), key(4, BYTES), key(8, BYTES)  # of a TensorProto

_FLOAT32, _FLOAT64, _BYTES, _BFLOAT16, _FLOAT16 = 1, 2, 7, 14, 19
# DataType -> the NumPy type of its bytes, and the field that holds them where those are absent.
_DTYPES = {
    _FLOAT32: ("<f4", "float_val"),
    _FLOAT64: ("<f8", "double_val"),
    3: ("<i4", "int_val"),
    4: ("u1", "int_val"),
    5: ("<i2", "int_val"),
    6: ("i1", "int_val"),
    9: ("<i8", "int64_val"),
    10: ("?", "bool_val"),
    _BFLOAT16: ("<u2", "half_val"),
    17: ("<u2", "int_val"),
    _FLOAT16: ("<u2", "half_val"),
    22: ("<u4", "uint32_val"),
    23: ("<u8", "uint64_val"),
}
_IN_PLACE = {
    _FLOAT32: (4, (_CONTENT, key(5, BYTES), key(5, FIXED32))),
    _FLOAT64: (8, (_CONTENT, key(6, BYTES), key(6, FIXED64))),
}
_MAX_FILLED = 1 << 16  # a shape alone may not make us allocate more elements than this


@dataclasses.dataclass(frozen=True)
class Value:
    data: bytes
    start: int  # where it lies in `data`
    end: int
    fields: dict[int, Extent]
    tag: str
    plugin: str  # from its own metadata, which a writer may give with a tag's first value only

    @classmethod
    def at(cls, data: bytes, start: int, end: int) -> "Value":
        fields = wire.extents(data, start, end)
        name = fields.get(TAG) or fields.get(_NODE_NAME) or (0, 0)
        plugin = fields.get(_METADATA)
        for _ in ("plugin_data", "plugin_name"):  # both are field 1
            plugin = plugin and wire.extents(data, *plugin).get(key(1, BYTES))
        names = text(data[slice(*name)]), text(data[slice(*plugin or (0, 0))])
        return cls(data, start, end, fields, *names)

    def sort(self, plugin: str) -> str:
        """What it is, given the plugin that its tag belongs to."""
        for field, sort in LEGACY_SORTS.items():
            if field in self.fields:
                return sort
        if TENSOR in self.fields:
            if plugin in (SCALAR, HISTOGRAM):
                return plugin
            if packed := schema.parse_packed_tag(self.tag):
                return packed[0]
            if self.tag == schema.CHANGE_TAG:
                return CHANGE
            if self.tag == schema.EXAMPLES_TAG:
                return EXAMPLES
        dtype = self._dtype()
        if plugin == HPARAMS:
            return HPARAMS
        if dtype in _DTYPES:
            return TENSORS
        if dtype == _BYTES and plugin in ("", TEXT):
            return TEXT
        return "other values" if plugin in ("", SCALAR, HISTOGRAM, LAYOUT, *FETCHED) else plugin

    def _dtype(self) -> int:
        tensor = wire.extents(self.data, *self.fields.get(TENSOR, (0, 0)))
        return self.data[tensor[_DTYPE][0]] if _DTYPE in tensor else 0

    def metadata(self) -> bytes:
        return self.data[slice(*self.fields.get(_METADATA, (0, 0)))]

    def number_extent(self) -> Extent | None:
        """Where a scalar stands as a plain float32 or float64, if it does."""
        if SIMPLE in self.fields:
            return self.fields[SIMPLE]
        found = list(wire.fields(self.data, *self.fields[TENSOR]))
        dtypes = [self.data[start] for name, start, _ in found if name == _DTYPE]
        size, holders = _IN_PLACE.get(dtypes[-1] if dtypes else 0, (0, ()))
        held = [(start, end) for name, start, end in found if name in holders]
        return held[0] if len(held) == 1 and held[0][1] - held[0][0] == size else None

    def array(self, *, allow_empty: bool = False) -> Array | None:
        """The tensor, or None where it holds no real numbers or not as many as its shape."""
        from tensorboard.compat.proto.tensor_pb2 import TensorProto

        tensor = parse(TensorProto, self.data[slice(*self.fields.get(TENSOR, (0, 0)))])
        shape = [dimension.size for dimension in tensor.tensor_shape.dim]
        if tensor.dtype not in _DTYPES or min(shape, default=0) < 0 or len(shape) > 32:
            return None
        flat = _elements(tensor, math.prod(shape))
        if flat is None or not flat.size:
            return flat if allow_empty else None
        return flat.reshape(shape)

    def float64_start(self, size: int) -> int | None:
        """Where the tensor stands as `size` bytes of plain float64, if it does."""
        tensor = wire.extents(self.data, *self.fields.get(TENSOR, (0, 0)))
        start, end = tensor.get(_CONTENT, (0, 0))
        dtype = self.data[slice(*tensor.get(_DTYPE, (0, 0)))]
        return start if dtype == bytes([_FLOAT64]) and end - start == size else None

    def string(self) -> bytes:
        tensor = wire.extents(self.data, *self.fields[TENSOR])
        return self.data[slice(*tensor.get(_STRING, (0, 0)))]

    def change(self) -> schema.Change:
        return schema.decode_change(self.string())

    def examples(self) -> examples.Examples:
        return examples.decode(self.string())

    def texts(self) -> list[str]:
        """The strings of the tensor, in flat order."""
        found = wire.fields(self.data, *self.fields.get(TENSOR, (0, 0)))
        return [text(self.data[start:end]) for name, start, end in found if name == _STRING]

    def settings(self) -> dict[str, Setting]:
        """The hyperparameters of a session's start, by name. Other hparams records have none."""
        from google.protobuf.json_format import MessageToJson
        from tensorboard.compat.proto.summary_pb2 import SummaryMetadata
        from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

        content = parse(SummaryMetadata, self.metadata()).plugin_data.content
        found: dict[str, Setting] = {}
        for name, one in parse(HParamsPluginData, content).session_start_info.hparams.items():
            if (holder := one.WhichOneof("kind")) == "number_value":
                whole = one.number_value.is_integer() and abs(one.number_value) <= 2**53
                found[name] = int(one.number_value) if whole else one.number_value
            elif holder in ("string_value", "bool_value"):
                found[name] = getattr(one, holder)
            else:
                try:
                    found[name] = MessageToJson(one, indent=None, sort_keys=True)
                except Exception as error:  # JSON has no NaN; the type differs between versions
                    raise wire.MalformedError(str(error)) from None
        return dict(sorted(found.items()))


def text(data: bytes) -> str:
    return data.decode("utf-8", "backslashreplace")


def parse(message_type: Any, data: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return message_type.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise wire.MalformedError(str(error)) from None


def _elements(tensor: Any, count: int) -> Array | None:
    dtype, field = _DTYPES[tensor.dtype]
    if content := tensor.tensor_content:
        if len(content) != count * np.dtype(dtype).itemsize:
            return None
        flat = np.frombuffer(content, dtype)
    else:
        listed = list(getattr(tensor, field))
        if not len(listed) <= count <= max(len(listed), _MAX_FILLED):
            return None
        listed += (listed[-1:] or [0]) * (count - len(listed))  # as TensorFlow fills them in
        if field == "half_val" and not all(0 <= bits <= 0xFFFF for bits in listed):
            return widen(np.array(listed, "<i4").view("<f4"))  # PyTorch lists float32's bits
        flat = np.array(listed).astype(dtype)
    if tensor.dtype == _FLOAT16:
        flat = flat.view("<f2")
    elif tensor.dtype == _BFLOAT16:
        flat = (flat.astype("<u4") << 16).view("<f4")
    return widen(flat)


def widen(numbers: NDArray[Any]) -> Array:
    with np.errstate(invalid="ignore"):  # a signalling NaN is data like any other
        return numbers.astype(np.float64, copy=False)
