import shutil
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package(python, tmp_path):
    """An editable install finds recipes and templates even if the wheel has none."""
    source, litter = tmp_path / "source", shutil.ignore_patterns("__pycache__", ".*")
    package = shutil.copytree(ROOT / "amdkit", source / "amdkit", ignore=litter)
    wanted = {path.relative_to(source).as_posix() for path in package.rglob("*") if path.is_file()}
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    python("-m", "uv", "build", "--wheel", "--out-dir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("amdkit/")} == wanted
