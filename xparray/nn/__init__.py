"""Neural network layers and losses, with PyTorch's names, parameter layouts and initialisation."""

from ._embedding import Embedding, value_and_grad
from ._functions import cross_entropy, leaky_relu, log_softmax, mse_loss, normalize, relu, sigmoid, softmax, tanh
from ._layers import MLP, Dendritic, Dropout, LayerNorm, LeakyReLU, Linear, ReLU, Sequential, Sigmoid, Tanh
from ._module import Module
from ._recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell
from ._row_grad import RowGrad

__all__ = [
    "Module",
    "Sequential",
    "Linear",
    "Embedding",
    "RowGrad",
    "Dropout",
    "LayerNorm",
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
    "relu",
    "leaky_relu",
    "sigmoid",
    "tanh",
    "softmax",
    "log_softmax",
    "normalize",
    "mse_loss",
    "cross_entropy",
    "value_and_grad",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # pickles name the public module
