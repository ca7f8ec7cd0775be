"""The forms in which a float32 encoder is shipped, each made by ONNX Runtime's own tool."""

import onnx


def static_int8(source, file, samples):
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    quantization.quantize_static(onnx.load(source), file, Samples())


def fused(source, file):
    """With Attention, SkipLayerNormalization and their kin, as optimum's level 2 makes it."""
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    optimize_by_fusion(onnx.load(source), "bert").save_model_to_file(str(file))


def float16(source, file):
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = convert_float_to_float16(onnx.load(source), keep_io_types=True)
    OnnxModel(model).save_model_to_file(str(file))  # This sorts the new Casts into place.


def quantised_weights(source, file, bits):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(source), bits=bits, block_size=32, is_symmetric=True)
    quantiser.process()
    quantiser.model.save_model_to_file(str(file))
