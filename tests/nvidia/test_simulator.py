"""The simulated device must catch each fault that it exists to catch."""

import numpy as np
import pytest
from simulated_cuda import SimulatedGpu, Violation
from simulated_tensorrt import make_tensorrt

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


class Rig:
    """A sound program around one taxonomy step, for each test to break in one way."""

    def __init__(self, bundle):
        self.gpu = SimulatedGpu()
        self.cuda, trt = self.gpu.pycuda, make_tensorrt(self.gpu)
        self.cuda.Device(0).retain_primary_context().push()
        self.stream = self.cuda.Stream(1)
        builder = trt.Builder(None)
        network = builder.create_network(2)
        trt.OnnxParser(network, None).parse_from_file(str(bundle.graph("taxonomy_step", "fp32")))
        self.engine = trt.Runtime(None).deserialize_cuda_engine(bytes(builder.build_serialized_network(network, None)))
        self.context, self.memory = self.engine.create_execution_context(), {}
        for name, tensor in bundle.tensors["taxonomy_step"].items():
            self.bind(name, 4 * int(np.prod(tensor["shape"])))
        self.host = self.cuda.pagelocked_empty(self.memory["attention"].size, np.uint8)

    def bind(self, name, size):
        self.memory[name] = self.cuda.mem_alloc(size)
        self.gpu.memory(int(self.memory[name]), size)[:] = 0
        self.context.set_tensor_address(name, int(self.memory[name]))

    def enqueue(self):
        self.context.execute_async_v3(self.stream.handle)
        self.cuda.memcpy_dtoh_async(self.host, self.memory["attention"], self.stream)

    def run(self):
        self.enqueue()
        self.stream.synchronize()
        return self.host.copy().view(np.float32)

    def capture(self):
        self.gpu.bindings.cuStreamBeginCapture(self.stream.handle, 1)


FAULTS = [
    ("no current context", lambda rig: (rig.cuda.Context.pop(), rig.run())),
    ("unbound", lambda rig: rig.engine.create_execution_context().execute_async_v3(rig.stream.handle)),
    ("freed", lambda rig: (rig.memory["features"].free(), rig.run())),
    ("misaligned", lambda rig: rig.context.set_tensor_address("features", int(rig.memory["features"]) + 4)),
    ("wrong-sized", lambda rig: (rig.bind("features", 256), rig.run())),
    ("wrong-sized", lambda rig: rig.cuda.memcpy_dtoh_async(rig.host, rig.memory["legal"], rig.stream)),
    ("overlaps", lambda rig: (rig.context.set_tensor_address("next_hidden", int(rig.memory["hidden"])), rig.run())),
    ("read before the stream is synchronised", lambda rig: (rig.enqueue(), rig.host.copy())),
    ("synchronising during capture", lambda rig: (rig.capture(), rig.stream.synchronize())),
    ("allocating during capture", lambda rig: (rig.capture(), rig.cuda.mem_alloc(256))),
    ("first run's allocating during capture", lambda rig: (rig.capture(), rig.enqueue())),
    ("default stream", lambda rig: rig.context.execute_async_v3(0)),
    (
        "pageable",
        lambda rig: rig.cuda.memcpy_htod_async(rig.memory["attention"], rig.host.view(np.ndarray), rig.stream),
    ),
]


def test_a_sound_program_runs(bundle):
    assert Rig(bundle).run().sum() == pytest.approx(bundle.taxonomy.rows)


@pytest.mark.parametrize(("message", "fault"), FAULTS, ids=[message for message, _ in FAULTS])
def test_a_fault_is_caught(bundle, message, fault):
    rig = Rig(bundle)
    with pytest.raises(Violation, match=message):
        fault(rig)
    rig.gpu.context_stack.append("primary")  # for the rig's own destructors
