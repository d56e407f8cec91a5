"""Neural network layers and losses, with PyTorch's names, parameter layouts and initialisation."""

from ._attention import MultiheadAttention, scaled_dot_product_attention
from ._convolution import Conv1d, Conv2d, ConvTranspose2d
from ._embedding import Embedding, value_and_grad
from ._functions import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    gelu,
    leaky_relu,
    log_softmax,
    mse_loss,
    normalize,
    relu,
    sigmoid,
    silu,
    softmax,
    tanh,
)
from ._layers import GELU, MLP, Dendritic, Dropout, Flatten, LeakyReLU, Linear, ReLU, Sequential, Sigmoid, SiLU, Tanh
from ._module import Module
from ._normalization import BatchNorm1d, BatchNorm2d, GroupNorm, LayerNorm, RMSNorm
from ._pooling import AdaptiveAvgPool2d, AvgPool2d, MaxPool2d
from ._recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell
from ._row_grad import RowGrad
from ._transformer import TransformerEncoderLayer

__all__ = [
    "Module",
    "Sequential",
    "Linear",
    "Embedding",
    "RowGrad",
    "Dropout",
    "LayerNorm",
    "RMSNorm",
    "GroupNorm",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "ConvTranspose2d",
    "MaxPool2d",
    "AvgPool2d",
    "AdaptiveAvgPool2d",
    "Flatten",
    "MultiheadAttention",
    "TransformerEncoderLayer",
    "MLP",
    "Dendritic",
    "RNNCell",
    "GRUCell",
    "LSTMCell",
    "RNN",
    "GRU",
    "LSTM",
    "ReLU",
    "LeakyReLU",
    "Sigmoid",
    "Tanh",
    "GELU",
    "SiLU",
    "relu",
    "leaky_relu",
    "sigmoid",
    "tanh",
    "gelu",
    "silu",
    "softmax",
    "log_softmax",
    "normalize",
    "mse_loss",
    "cross_entropy",
    "binary_cross_entropy_with_logits",
    "scaled_dot_product_attention",
    "value_and_grad",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # pickles name the public module
