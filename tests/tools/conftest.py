from contextlib import ExitStack

import pytest

from parallel_synthesis.tools.settings import Environment, ToolSettings
from parallel_synthesis.tools.toolbox import Toolbox


@pytest.fixture
def tools():
    """Gives the function that an agent calls its tools with."""
    with ExitStack() as stack:

        def make(*attachments, sandbox="none", **environment):
            toolbox = Toolbox.standard(ToolSettings(python_sandbox=sandbox), Environment(**environment))
            return stack.enter_context(toolbox.for_task(attachments)).for_agent("sub_agent_1")

        yield make
