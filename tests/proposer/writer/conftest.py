import pytest

from common.config.evaluator import EvaluatorConfig
from services.evaluator.grader import Grader


@pytest.fixture(scope="session")
def grader():
    with Grader(EvaluatorConfig(memory_mb=256), workers=1) as grader:
        yield grader
