"""Reruns the tables of the conformance and gradient tests on another device."""

import numpy as np

import xparray as xp
from conformance.drawing import for_examples
from conformance.extension_cases import CASES
from conformance.standard import ANY, FUNCTIONS
from conformance.test_values import check_call
from tests.autodiff import test_table as table

GRADIENT_ROWS = [row for row in table.ROWS if row[0] != "__setitem__, through views"]  # immutable arrays have none


def check_values(device, name, examples):
    with xp.default_device(device), np.errstate(all="ignore"):
        dtypes = FUNCTIONS[name].accepts or ANY
        for_examples(name, CASES[name].build, lambda example: check_call(name, example), dtypes, examples)


def check_gradient(device, name, kind, transform=xp.grad):
    """A row's gradient on `device` is the CPU's."""
    loss = table.loss_of(table.CASES[name])
    gradient = transform(loss)(table.point_and_direction(name, kind, device=device)[0])
    assert {str(each.device) for each in gradient} == {device}
    table.assert_close(table.flat(gradient), table.flat(xp.grad(loss)(table.point_and_direction(name, kind)[0])), 1e-9)
