"""Adds to the built-in tools those that flags ask for: eyes, and the user's own."""

from parallel_synthesis.documents.reading import FileReader
from parallel_synthesis.errors import UserError
from parallel_synthesis.spec.engine import EngineSettings
from parallel_synthesis.spec.tools import ToolSettings
from parallel_synthesis.system.extras import require
from parallel_synthesis.tools.look import Look, Vision
from parallel_synthesis.tools.own import with_own_tools
from parallel_synthesis.tools.parse_file import ParseFile
from parallel_synthesis.tools.toolbox import Toolbox
from parallel_synthesis.tools.vision.local import LocalVision


def with_added_tools(toolbox: Toolbox, settings: ToolSettings, agents: EngineSettings | None = None) -> Toolbox:
    """`agents` is the engine whose model will call them."""
    if settings.send_images and not (agents and agents.engine == "openai"):
        raise UserError("--send_images is for a model on a server (--engine openai). Else pass --vision_model.")
    if settings.send_images or settings.vision_model or settings.vision_base_url:
        vision = _vision(settings, toolbox.environment.vision_device, agents)
        toolbox = toolbox.with_added([Look(FileReader(toolbox.environment), vision)], [vision] if vision else [])
        if isinstance(parse_file := toolbox.tools.get(ParseFile.name), ParseFile):
            parse_file.has_look = True
    return with_own_tools(toolbox, settings)


def _vision(settings: ToolSettings, device: str, agents: EngineSettings | None) -> Vision | None:
    """None if the agents' own model is to see the pictures."""
    if settings.vision_base_url:
        from parallel_synthesis.tools.vision.server import ServerVision  # the client library is slow to import

        return ServerVision(settings.vision_model, settings.vision_base_url, agents)
    if not settings.vision_model or (
        agents and (agents.engine, agents.model_name) == ("openai", settings.vision_model)
    ):
        return None
    require("local", "A local --vision_model")
    return LocalVision(settings.vision_model, device)
