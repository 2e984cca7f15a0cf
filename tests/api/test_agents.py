"""Agent frameworks on their default routes, with their tracing off."""

import asyncio
import json

import pytest
from openai import AsyncOpenAI

from tests.support.tool_use import Lamp

pytestmark = pytest.mark.slow  # their imports take seconds

CALL = f"<tool_call>\n{json.dumps({'name': 'dim', 'arguments': {'level': 3}})}\n</tool_call>"


def client_of(server):
    """The SDK would share its own client between the tests' event loops."""
    return AsyncOpenAI(base_url=server.url + "v1", api_key="unused")


@pytest.fixture
def dim(script):
    """The model calls it, and then says that it is done."""
    length, levels = script(CALL), []

    def dim(level: int) -> str:
        """Dim the lamp."""
        levels.append(level)
        script("Done.", length)
        return "dimmed"

    dim.length, dim.levels = length, levels
    return dim


@pytest.mark.parametrize("streams", [False, True])
def test_the_agents_sdk(tool_server, dim, streams):
    from agents import (
        Agent,
        ModelSettings,
        OpenAIProvider,
        RunConfig,
        Runner,
        function_tool,
        set_tracing_disabled,
    )

    set_tracing_disabled(True)

    async def run():
        config = RunConfig(model_provider=OpenAIProvider(openai_client=client_of(tool_server)))
        settings = ModelSettings(max_tokens=dim.length)
        agent = Agent(
            "Butler", instructions="Help.", model="mdlm", tools=[function_tool(dim)], model_settings=settings
        )
        if not streams:
            return await Runner.run(agent, "Hi", run_config=config)
        result = Runner.run_streamed(agent, "Hi", run_config=config)
        async for _ in result.stream_events():
            pass
        return result

    assert (asyncio.run(run()).final_output, dim.levels) == ("Done.", [3])


def test_the_agents_sdk_gets_its_output_type_on_its_defaults(tool_server):
    from agents import Agent, OpenAIProvider, RunConfig, Runner, set_tracing_disabled

    set_tracing_disabled(True)
    config = RunConfig(model_provider=OpenAIProvider(openai_client=client_of(tool_server)))
    result = asyncio.run(Runner.run(Agent("Butler", model="mdlm", output_type=Lamp), "Hi", run_config=config))
    assert result.final_output.room in ("hall", "attic")


@pytest.fixture(params=["openai", "anthropic"])
def pydantic_model(request, tool_server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", tool_server.url + "v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", tool_server.url)
    monkeypatch.setenv(f"{request.param.upper()}_API_KEY", "unused")
    return f"{request.param}:mdlm"


@pytest.mark.parametrize("streams", [False, True])
def test_pydantic_ai_calls_a_tool(pydantic_model, dim, streams):
    from pydantic_ai import Agent

    async def run():
        agent = Agent(
            pydantic_model, instructions="Help.", tools=[dim], model_settings={"max_tokens": dim.length}
        )
        if not streams:
            return (await agent.run("Hi")).output
        async with agent.run_stream("Hi") as result:
            return await result.get_output()

    assert (asyncio.run(run()), dim.levels) == ("Done.", [3])


def test_pydantic_ai_gets_its_output_type_on_its_defaults(pydantic_model):
    from pydantic_ai import Agent

    assert asyncio.run(Agent(pydantic_model, output_type=Lamp).run("Hi")).output.room in ("hall", "attic")
