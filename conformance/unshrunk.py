"""A pytest plugin that reports the first failing example as it is. On JAX and Dask, shrinking one takes minutes."""

from hypothesis import Phase, settings

settings.register_profile("unshrunk", settings.default, phases=[Phase.explicit, Phase.generate])
settings.load_profile("unshrunk")
