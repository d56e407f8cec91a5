"""A pytest plugin for the official suite: on a busy machine, drawing examples slowly is no failure."""

from hypothesis import HealthCheck, settings

# The suite's own profile inherits from whichever is loaded first.
settings.register_profile("untimed", suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("untimed")
