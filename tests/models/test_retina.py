"""The B-scan default: its strip, its heatmaps, and what it takes for a B-scan."""

import keras
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from amdkit.data.b_scans import are_b_scans
from amdkit.data.decode import model_input, read_picture
from amdkit.data.demo import write_demo
from amdkit.heatmaps.gradcam import GradCam
from amdkit.models.blocks import classifier, pixel_input, pool
from amdkit.models.retina_strip import STRIP_ROWS, retina_strip
from amdkit.training.augment import augment
from amdkit.training.recipe import make_recipe

SIDE = 96
ROWS, COLUMNS = np.mgrid[:SIDE, :SIDE]


def coloured(*greys):
    return np.stack(greys).astype("float32")[..., None].repeat(3, axis=-1)


def band(centre):
    """A synthetic retina, whose middle is at row `centre` in each column."""
    return 20 + 180 * np.exp(-(((ROWS - centre) / 4) ** 2))


@pytest.fixture(scope="module")
def cut():
    pixels = pixel_input(SIDE)
    strip = retina_strip(pixels, 16)
    rows = keras.Model(pixels, strip).get_layer(STRIP_ROWS).output
    model = keras.Model(pixels, [strip, rows])
    return lambda *greys: [np.asarray(x)[..., 0] for x in model(coloured(*greys))]


def test_a_tilted_or_shifted_retina_comes_out_level(cut):
    strips, _ = cut(band(48), band(30.5), band(48 + 0.25 * (COLUMNS - 48)))
    assert strips.shape == (3, 48, 80)
    assert np.abs(strips.argmax(axis=1) - 0.53 * 48).max() <= 1


def test_the_strip_is_what_scipy_interpolates(cut):
    scan = band(40 + 0.004 * (COLUMNS - 48) ** 2) + np.random.default_rng(0).random(ROWS.shape) * 30
    (strip,), (rows,) = cut(scan)
    expected = ndimage.map_coordinates(scan, [rows, COLUMNS[:48, 8:88]], order=1)
    expected = (expected - expected.mean()) / (expected.std() + 2.55)
    np.testing.assert_allclose(strip, expected, atol=1e-4)


def test_white_borders_go_but_a_saturated_layer_stays(cut):
    scan = band(48)
    wedged = np.where((ROWS < 0.15 * COLUMNS) | (ROWS > 88), 252, scan)
    (plain, without_wedges, saturated), _ = cut(scan, wedged, np.minimum(1.5 * scan, 255))
    np.testing.assert_allclose(without_wedges, plain, atol=0.05)
    assert (saturated[25] == saturated.max()).all()


def test_a_white_border_inside_a_black_frame_does_not_draw_the_strip(cut):
    framed = np.select([ROWS < 5, ROWS < 8 + 0.15 * COLUMNS], [0, 255], band(55))
    _, (plain, rows) = cut(band(55), framed)
    np.testing.assert_allclose(rows, plain, atol=0.5)


def test_blank_pictures_give_numbers(cut):
    strips, _ = cut(0 * ROWS, 0 * ROWS + 255, 0 * ROWS + 90)
    np.testing.assert_allclose(strips, 0, atol=1e-3)


@pytest.mark.parametrize("method", ["gradcam", pytest.param("gradcam++", marks=pytest.mark.slow)])
def test_heat_returns_to_where_the_finding_is_on_the_scan(method):
    pixels = pixel_input(SIDE)
    bright = keras.layers.Conv2D(2, 1, activation="relu", name="bright")
    model = classifier(pixels, pool(bright(retina_strip(pixels, 16))), 2, "spots")
    bright.set_weights([np.ones((1, 1, 1, 2)), np.full(2, -3.5)])
    model.get_layer("logits").set_weights([np.eye(2), np.zeros(2)])
    scan = band(48 + 0.4 * (COLUMNS - 48)) / 2
    scan[49:52, 69:72] = 240
    if method == "gradcam":
        explainer = GradCam(model, batch_size=1)
    else:
        explainer = pytest.importorskip("amdkit.heatmaps.keras_vis").KerasVis(model, method)
    (heat,), _ = explainer(coloured(scan), np.array([0]))
    np.testing.assert_allclose(ndimage.center_of_mass(heat), (50, 70), atol=0.6)


def test_augmented_scans_keep_their_borders_white():
    scan = coloured(np.where(ROWS < 25, 252, band(55)))[0].astype("uint8")
    recipe = make_recipe(None, {"augment": "device"})
    for seed in range(10):
        assert (augment(scan, recipe, np.random.default_rng(seed))[0] == 255).all()


@pytest.fixture(scope="module")
def b_scans(tmp_path_factory):
    folder = write_demo(tmp_path_factory.mktemp("demo"), patients=9, scans=1)
    pictures = (read_picture(path).convert("RGB") for path in sorted(folder.glob("*/*.png")))
    return np.stack([model_input(picture, SIDE) for picture in pictures])


@pytest.mark.parametrize("side", [64, 128, 224])
def test_white_borders_hide_no_b_scan_at_any_size(side):
    scan = np.where(ROWS < 5 + 0.15 * COLUMNS, 255, band(55) + 8 * (COLUMNS % 7 < 3))
    picture = Image.fromarray(scan.astype("uint8").repeat(5, 0).repeat(5, 1)).convert("RGB")
    assert are_b_scans(model_input(picture, side)[None], np.arange(1))


def test_only_upright_grey_b_scans_count_as_such(b_scans):
    others = {
        "sideways": b_scans.swapaxes(1, 2),
        "false colour": b_scans // np.uint8([1, 2, 4]),
        "a head": coloured(200 * (np.hypot(ROWS - 48, COLUMNS - 48) < 28)),
        "a picture that fills its frame": coloured(100 + 80 * np.sin(ROWS / 4)),
        "black on white": 255 - b_scans,
        "letterboxed": coloured((100 + 80 * np.sin(COLUMNS + ROWS)) * (abs(ROWS - 48) < 24)),
        "noise": coloured(np.random.default_rng(0).integers(0, 255, ROWS.shape)),
        "blank": coloured(0 * ROWS),
    }
    assert are_b_scans(b_scans, np.arange(9))
    assert [name for name, x in others.items() if are_b_scans(x, np.arange(len(x)))] == []
