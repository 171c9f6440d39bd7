"""The element types and reduction operators, under nccl-tests' names."""

from dataclasses import dataclass

OPS = ("sum", "prod", "min", "max", "avg")

# In the order of nccl.h's enums.
NCCL_OPS = ("sum", "prod", "max", "min", "avg")
NCCL_DTYPES = (
    "int8",
    "uint8",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "half",
    "float",
    "double",
    "bfloat16",
    "f8e4m3",
    "f8e5m2",
)


@dataclass(frozen=True)
class Dtype:
    name: str
    torch_name: str
    size_bytes: int
    exact_to: int  # every whole number from 0 to this is representable
    floating: bool


DTYPES = {
    dtype.name: dtype
    for dtype in (
        Dtype("float", "float32", 4, 2**24, True),
        Dtype("bfloat16", "bfloat16", 2, 2**8, True),
        Dtype("half", "float16", 2, 2**11, True),
        Dtype("double", "float64", 8, 2**53, True),
        Dtype("int8", "int8", 1, 2**7 - 1, False),
        Dtype("uint8", "uint8", 1, 2**8 - 1, False),
        Dtype("int32", "int32", 4, 2**31 - 1, False),
        Dtype("uint32", "uint32", 4, 2**32 - 1, False),
        Dtype("int64", "int64", 8, 2**63 - 1, False),
        Dtype("uint64", "uint64", 8, 2**64 - 1, False),
        Dtype("f8e4m3", "float8_e4m3fn", 1, 2**4, True),
        Dtype("f8e5m2", "float8_e5m2", 1, 2**3, True),
    )
}

DTYPE_ALIASES = {dtype.torch_name: dtype.name for dtype in DTYPES.values()} | {
    "fp32": "float",
    "fp16": "half",
    "bf16": "bfloat16",
    "fp64": "double",
    "int": "int32",
    "fp8_e4m3": "f8e4m3",
    "fp8e4m3": "f8e4m3",
    "float8_e4m3": "f8e4m3",
    "fp8_e5m2": "f8e5m2",
    "fp8e5m2": "f8e5m2",
}
