"""Every name of the standard exists, with exactly its parameters."""

import inspect
import math
import typing

import pytest

import xparray as xp
from conformance.standard import ANY, ATTRIBUTES, FUNCTIONS, INSPECTION, METHODS
from conformance.support import function_named


def parameters_of(function):
    """The parameter list as it is written, without annotations."""
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(bare))[1:-1]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name):
    function = function_named(name)
    assert parameters_of(function) == FUNCTIONS[name].parameters
    assert inspect.isfunction(function)
    assert function.__name__ == name.rpartition(".")[2]
    assert function.__doc__
    assert set(typing.get_type_hints(function)) == {*inspect.signature(function).parameters, "return"}


def test_methods():
    assert {name: parameters_of(getattr(xp.Array, name)) for name in METHODS} == METHODS
    assert [name for name in METHODS if not getattr(xp.Array, name).__doc__] == []


def test_inspection():
    assert parameters_of(xp.__array_namespace_info__) == ""
    info = xp.__array_namespace_info__()
    assert {name: parameters_of(getattr(info, name)) for name in INSPECTION} == INSPECTION


def test_an_array_has_no_public_name_beyond_the_standard():
    assert {name for name in dir(xp.zeros((2, 2))) if not name.startswith("_")} == {*ATTRIBUTES, "to_device"}


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_attributes_are_read_only(name):
    x = xp.zeros((2, 2))
    value = getattr(x, name)
    with pytest.raises(AttributeError):
        setattr(x, name, value)


@pytest.mark.parametrize("extension", ["linalg", "fft"])
def test_an_extension_exports_the_standard_and_no_other_function(extension):
    module = getattr(xp, extension)
    expected = {name.partition(".")[2] for name in FUNCTIONS if name.startswith(f"{extension}.")}
    assert {name for name in module.__all__ if inspect.isfunction(getattr(module, name))} == expected


def test_star_import_has_the_standard():
    assert {name for name in FUNCTIONS if "." not in name} | {*ANY, "e", "inf", "nan", "newaxis", "pi"} <= {*xp.__all__}


def test_constants():
    assert (xp.e, xp.pi, xp.inf, xp.newaxis) == (math.e, math.pi, math.inf, None)
    assert math.isnan(xp.nan)
    assert {type(constant) for constant in (xp.e, xp.pi, xp.inf, xp.nan)} == {float}
    assert xp.__array_api_version__ == "2025.12"


def test_dtypes_equal_only_themselves():
    for a in ANY:
        assert [b for b in ANY if getattr(xp, a) == getattr(xp, b)] == [a]
        assert getattr(xp, a) != a
