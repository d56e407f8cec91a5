import runpy
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("name", "options", "is_good"),
    [
        ("tophat_background", "", lambda coins: coins == 24),
        ("count_coins", "", lambda widths: len(widths) == 24 and 30 < min(widths) < 45 < max(widths) < 70),
        ("landweber_deblur", "--noise 0.01", lambda decibels_gained: decibels_gained > 3),
        ("dbscan_digits", "", lambda purity: purity > 0.9),
        ("negative_binomial", "--sites 1000", lambda standard_errors_off: 0.3 < standard_errors_off < 3),
        ("orbit", "--periods 2", lambda energy_error: energy_error < 1e-3),
        ("hamiltonian_monte_carlo", "--draws 400", lambda worst: worst[0] < 1.05 and worst[1] < 3),
        ("neural_ode", "--steps 200", lambda accuracy: accuracy > 0.97),
    ],
)
def test_the_example_works_and_saves_a_picture(name, options, is_good, tmp_path):
    main = runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))["main"]
    picture = tmp_path / "new" / "picture.png"
    assert is_good(main(["--plot", str(picture), *options.split()]))
    assert picture.read_bytes().startswith(b"\x89PNG")
