"""Why the catalogue does not run one of TensorFlow's registered gradient functions."""

from fnmatch import fnmatchcase

_REASONS = {
    "TPU only": "AllToAll CollectivePermute CrossReplicaSum TPUEmbeddingActivations",
    "GPU only": "CTCLossV2 CudnnRNN* Nccl* SparseMatrixAdd SparseMatrixMul SparseMatrixSoftmax",
    "needs a DTensor mesh": "CopyToMesh* Relayout*",
    "only inside a computation that XLA compiles": "ApproxTopK Xla*",
    "only in a TensorFlow 1 graph": (
        "Enter Exit LoopCond Merge NextIteration Switch Ref* TensorArray* DebugGradient*Identity"
    ),
    "removed from the graph format": "BatchNormWithGlobalNormalization QuantizeAndDequantize TopK",
    "raises whenever it is called": (
        "PreventGradient QuantizeAndDequantizeV4Grad SparseDenseCwiseAdd SparseSparseM??imum _EagerConst"
    ),
    "its output is an integer": "ArgMax ArgMin",
    "no public function makes it": "CompositeTensorVariant*",
}


def reason(name: str) -> str:
    fitting = (why for why, globs in _REASONS.items() if any(fnmatchcase(name, glob) for glob in globs.split()))
    return next(fitting, "none of the chosen ops reaches it")
