"""The names under which results are stored, and by which targets and comparisons find them."""

EAGER = "eager PyTorch"
EAGER_GPU = "eager PyTorch, GPU"
COMPILED = "torch.compile"
ONNX_RUNTIME = "ONNX Runtime, default sessions"
OPENVINO = "OpenVINO, defaults"
OPENVINO_INT8 = "OpenVINO, INT8"
PAPER = "DenseNet-161 at 299, eager, untrained"
TEST_ENGINES = "test engines in PyTorch, GPU (not TensorRT)"
SCRIPT = "PyTorch script"
LOOP = "one-at-a-time loop"


def xcad(backend: str, precision: str) -> str:
    return f"xcad {backend} {precision}"


def floor(contender: str) -> str:
    return f"{contender}, encoder alone"
