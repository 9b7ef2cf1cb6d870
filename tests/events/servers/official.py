"""An MCP server built on the `mcp` package: on stdio, or on the port that it is given."""

import sys

import anyio
import uvicorn
from mcp import Method, types
from mcp.server import Server
from mcp.server.stdio import stdio_server


class Event(types.NotificationParams):
    content: str


async def list_tools(context, params):
    return types.ListToolsResult(tools=[types.Tool(name="shout", input_schema={"type": "object"})])


async def shout(context, params):
    """Pushes the text back outside of this request, and answers with the caller's credentials."""
    event = Event(content=params.arguments["text"].upper())
    await context.session.notify(Method("notifications/claude/channel", Event), event)
    caller = context.request.headers.get("authorization") if context.request else "stdio"
    return types.CallToolResult(content=[types.TextContent(text=f"for {caller}")])


server = Server("official", on_list_tools=list_tools, on_call_tool=shout)


async def main():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if len(sys.argv) > 1:
    uvicorn.run(server.streamable_http_app(), port=int(sys.argv[1]), log_level="error")
else:
    anyio.run(main)
