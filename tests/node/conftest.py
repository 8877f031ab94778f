import pytest

from tests.node.running import Node


@pytest.fixture
def up(tmp_path):
    nodes = []

    def start(*arguments, **variables):
        nodes.append(Node(tmp_path, *arguments, **variables))
        return nodes[-1]

    yield start
    for node in nodes:
        node.process.kill()
        node.process.wait()
