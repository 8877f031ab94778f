from tests.solver.conftest import one_thread  # noqa: F401
