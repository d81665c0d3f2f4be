import os

from hypothesis import HealthCheck, settings

# Many tests start processes of their own; one thread each keeps them from fighting for cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("KERAS_BACKEND", "jax")

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("SCHEDGEN_EXAMPLES", 150)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
