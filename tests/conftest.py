import os
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

TINY_NETWORKS = Path(__file__).with_name("tiny_networks.py")
BRIGHTNESS = {"dry": 60, "normal": 120, "wet": 180}
NO_TENSORFLOW = """
import sys
class Absent:
    def find_spec(self, name, *others):
        if name == "tensorflow":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
"""


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests, and the commands they start, out of the user's own cache."""
    os.environ["AMDKIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("AMDKIT_TEST_DATA")
    if not folder:
        pytest.skip("needs real scans: set AMDKIT_TEST_DATA to their folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def write_study():
    """Writes synthetic pictures, whose brightness gives their class, and returns their manifest."""

    def write(folder, patients=31, each=3, seed=0, prefix="p"):
        random, lines = np.random.default_rng(seed), ["path,label,patient,site"]
        (folder / "images").mkdir(parents=True)
        for patient in range(patients):
            label = list(BRIGHTNESS)[patient % 3]
            for number in range(each):
                name = f"images/{prefix}{patient:03}_{number}.png"
                texture = random.normal(BRIGHTNESS[label], 25, (12, 16)).clip(0, 255)
                Image.fromarray(texture.astype("uint8")).resize((48, 40)).save(folder / name)
                lines.append(f"{name},{label},{prefix}{patient:03},{'ab'[patient % 2]}")
        (folder / "scans.csv").write_text("\n".join(lines) + "\n")
        return folder / "scans.csv"

    return write


@pytest.fixture(scope="session")
def study(write_study, tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="session")
def tiny_network():
    return lambda name: f"{TINY_NETWORKS}:{name}"


@pytest.fixture(scope="session")
def quick(tiny_network):
    """Settings that learn `study` in a few seconds."""
    return {
        "model": tiny_network("tiny"),
        "image_size": 32,
        "epochs": 6,
        "batch_size": 8,
        "learning_rate": 0.03,
        "augment": "flip",
        "folds": 1,
    }


@pytest.fixture(scope="session")
def flags():
    """Settings as they are typed on the command line."""
    return lambda settings: [
        word
        for name, value in settings.items()
        for word in ("--" + name.replace("_", "-"), str(value))
    ]


@pytest.fixture(scope="session")
def python():
    """Runs Python in a new process, which must succeed. Keywords are environment variables."""

    def run(*arguments, executable=sys.executable, cwd=None, **variables):
        done = subprocess.run(
            [executable, *map(str, arguments)],
            env=os.environ | variables,
            cwd=cwd,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def on_jax_alone(python):
    """Runs a script on JAX, in a new process that cannot import TensorFlow."""

    def run(script, *arguments, **options):
        return python(
            "-c", NO_TENSORFLOW + script, *arguments, **options | {"KERAS_BACKEND": "jax"}
        )

    return run


@pytest.fixture(scope="session")
def volumes(tmp_path_factory):
    """A synthetic BIDS folder, in which one diagnosis has the larger bright patch."""
    folder, random = tmp_path_factory.mktemp("bids"), np.random.default_rng(0)
    lines = ["participant_id\tdiagnosis\tgender"]
    for number in range(18):
        subject, ill = f"sub-{number:02}", number % 2
        voxels = random.normal(300, 80, (16, 16, 8)).repeat(2, axis=0).repeat(2, axis=1)
        voxels[4 : 10 + 14 * ill, 4 : 10 + 14 * ill] += 600
        (anatomy := folder / subject / "anat").mkdir(parents=True)
        image = nibabel.Nifti1Image(voxels.astype("float32"), np.eye(4))
        image.to_filename(anatomy / f"{subject}_T1w.nii.gz")
        lines.append(f"{subject}\t{('BIPOLAR', 'SCHZ')[ill]}\t{'FFM'[number % 3]}")
    (folder / "participants.tsv").write_text("\n".join(lines) + "\n")
    (folder / "dataset_description.json").write_text('{"Name": "Synthetic", "BIDSVersion": "1.9"}')
    return folder


@pytest.fixture(scope="session")
def quick_fusion(quick):
    fusion = {"model": "gradcam-fusion", "backbone": quick["model"], "weights": "none"}
    return quick | fusion | {"features": 12, "search_trials": 2, "folds": 2, "learning_rate": 0.01}
