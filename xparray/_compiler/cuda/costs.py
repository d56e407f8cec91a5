"""What is worth doing on a GPU. The numbers have not been tuned on one."""

from ..target import Costs


class CudaCosts(Costs):
    fuses_reductions = False
    cheap = 8
    small_loop = 1 << 12
    large = 1 << 20
    kernel_sizes = (256, 512)
    small_kernel_sizes = (48, 160)

    def flattens_stack(self, size: int) -> bool:
        return size >= 1 << 14
