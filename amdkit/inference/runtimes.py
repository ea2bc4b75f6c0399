"""The runtimes for converted models. Import them through here, which stops their telemetry."""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from amdkit.backend import native_stderr_muted
from amdkit.cores import cores
from amdkit.errors import import_extra
from amdkit.progress import progress_bar

IMAGES_A_TASK = 8
CPU_INFO = Path("/proc/cpuinfo")

# ONNX Runtime reads this once, and a converter may be the first to import it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def load_onnxruntime() -> ModuleType:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(4)
    return onnxruntime


def load_openvino(module: str = "openvino") -> ModuleType:
    """OpenVINO and NNCF report even an import, unless their telemetry package is missing."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return import_extra(module, "openvino", "An OpenVINO model")


def load_litert() -> ModuleType:
    return import_extra("ai_edge_litert.interpreter", "litert", "A LiteRT model")


@dataclass(frozen=True)
class Runner:
    """One image to a core is faster than a batch on all: it stays in that core's cache."""

    forward: Callable[[np.ndarray], np.ndarray]
    threads: int = 1
    batch_size: int = 1

    def __call__(self, pixels: Any, rows: np.ndarray) -> np.ndarray:
        def task(start: int) -> np.ndarray:
            images = pixels[rows[start : start + IMAGES_A_TASK]].astype("float32")
            starts = range(0, len(images), self.batch_size)
            return np.concatenate([self.forward(images[i : i + self.batch_size]) for i in starts])

        parts = []
        with progress_bar("Predicting", len(rows)) as bar, ThreadPoolExecutor(self.threads) as pool:
            for part in pool.map(task, range(0, len(rows), IMAGES_A_TASK)):
                parts.append(part)
                bar.update(len(part))
        return np.concatenate(parts)


def onnx_session(path: Path) -> Any:
    onnxruntime = load_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not (CPU_INFO.exists() and "vnni" in CPU_INFO.read_text()):
        # Without those instructions, the fast int8 sums of an x86 CPU can overflow.
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def session_runner(session: Any) -> Runner:
    name = session.get_inputs()[0].name
    return Runner(lambda images: session.run(None, {name: images})[0], cores())


def run_onnx(path: Path) -> Runner:
    return session_runner(onnx_session(path))


def run_openvino(path: Path) -> Runner:
    core = load_openvino().Core()
    model = core.read_model(path)
    model.reshape([1, *(side.get_length() for side in list(model.input().partial_shape)[1:])])
    # Left alone, it computes in bfloat16 or float16 on the CPUs that have them.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "THROUGHPUT"}
    compiled, own = core.compile_model(model, "CPU", settings), threading.local()

    def forward(image: np.ndarray) -> np.ndarray:
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        return own.request.infer(image, share_inputs=True)[0]

    return Runner(forward, cores())


def run_litert(path: Path) -> Runner:
    litert = load_litert()
    with native_stderr_muted():
        interpreter = litert.Interpreter(str(path), num_threads=cores())
        interpreter.allocate_tensors()
    (pixels,), (scores,) = interpreter.get_input_details(), interpreter.get_output_details()

    def forward(image: np.ndarray) -> np.ndarray:
        interpreter.set_tensor(pixels["index"], image)
        interpreter.invoke()
        return interpreter.get_tensor(scores["index"])

    return Runner(forward)


def run_savedmodel(path: Path) -> Runner:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with native_stderr_muted():
        from amdkit.inference.on_tensorflow import load_savedmodel

        return Runner(load_savedmodel(path), batch_size=IMAGES_A_TASK)
