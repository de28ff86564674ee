import asyncio
import threading

from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.engines.protocol import Sampling
from parallel_synthesis.spec.engine import EngineSettings
from parallel_synthesis.transcript.messages import Message


async def test_generation_and_other_tools_go_on_while_many_slow_calls_wait(tools, server, tiny_model):
    """The pages come only after the model has replied, so a stall would be a deadlock."""
    replied = threading.Event()
    jina = server(lambda _: f"Markdown Content:\nreplied: {replied.wait(60)}")
    call = tools(jina_url=jina.url, jina_visit_timeout=90)
    engine = await EnginePlan(EngineSettings(tiny_model, "transformers"), with_spans=False).open()

    slow = asyncio.gather(*(call("visit", f"https://elsewhere.test/{n}") for n in range(50)))
    await engine.start([Message(role="user", content="Hello")]).reply(Sampling(20, ignore_eos=True))
    assert (await call("PythonInterpreter", "6 * 7")).result == "42"
    assert not slow.done()
    replied.set()
    assert all(record.result.endswith("replied: True") for record in await slow)
    await engine.close()
